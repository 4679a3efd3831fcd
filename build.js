// Compiles the library, and bundles the executable: loading its hundreds of modules one by one would double the time that a
// daemon takes to start. main.js only chooses between the bundles.
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

execFileSync(process.execPath, ["node_modules/typescript/bin/tsc"], { stdio: "inherit" });

/** An ES import of one of Node's modules reads all of its lazy exports, and so loads code that nothing here uses. */
const lazyBuiltins = {
  name: "lazy-builtins",
  setup({ onResolve, onLoad }) {
    onResolve({ filter: /^node:/ }, ({ path }) => ({ path, namespace: "builtin" }));
    onLoad({ filter: /./, namespace: "builtin" }, ({ path }) => ({
      contents: `module.exports = process.getBuiltinModule("${path}");`,
    }));
  },
};

const { metafile } = await build({
  entryPoints: ["dispatch", "balancer", "proxy", "credential", "credential-slow-paths", "on-demand-balancer"].map(
    (name) => `src/cli/${name}.ts`,
  ),
  external: ["./credential-slow-paths.js"],
  outdir: "dist/cli",
  bundle: true,
  plugins: [lazyBuiltins],
  platform: "node",
  target: "node20",
  format: "esm",
  metafile: true,
  // Names stay, so that a stack trace can be read.
  minifyWhitespace: true,
  minifySyntax: true,
  lineLimit: 200,
  // The CommonJS packages in it require Node's own modules.
  banner: {
    js: 'import { createRequire as requireFor } from "node:module"; const require = requireFor(import.meta.url);',
  },
});

const packages = Object.keys(metafile.inputs).flatMap(
  (path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? [],
);
const bundled = [...new Set(packages)].sort().map((dir) => {
  const { name, version, license } = JSON.parse(readFileSync(`${dir}/package.json`, "utf8"));
  const files = readdirSync(dir).filter((file) => /^licen[cs]e/i.test(file));
  return { name, version, license, texts: files.map((file) => readFileSync(`${dir}/${file}`, "utf8")) };
});
const licences = bundled.flatMap(({ name, version, license, texts }) => [`${name} ${version} (${license})`, ...texts]);
writeFileSync("dist/cli/LICENSES.txt", ["kubemoor's bundles include these packages.", ...licences].join("\n\n"));

// A release copies these files, and lists these packages in its SBOM.
const contents = {
  files: ["dist/cli/main.js", ...Object.keys(metafile.outputs)],
  packages: bundled.map(({ name, version, license }) => ({ name, version, license })),
};
writeFileSync("dist/cli/contents.json", JSON.stringify(contents));
