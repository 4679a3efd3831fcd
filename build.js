// Compiles the library, and bundles the executable: loading its hundreds of modules one by one would double the time that a
// daemon takes to start. main.js only chooses between the two bundles.
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

execFileSync(process.execPath, ["node_modules/typescript/bin/tsc"], { stdio: "inherit" });

const { metafile } = await build({
  entryPoints: ["src/cli/dispatch.ts", "src/cli/credential.ts"],
  outdir: "dist/cli",
  bundle: true,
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
const licences = [...new Set(packages)].sort().map((dir) => {
  const { name, version, license } = JSON.parse(readFileSync(`${dir}/package.json`, "utf8"));
  const files = readdirSync(dir).filter((file) => /^licen[cs]e/i.test(file));
  return [`${name} ${version} (${license})`, ...files.map((file) => readFileSync(`${dir}/${file}`, "utf8"))].join(
    "\n\n",
  );
});
writeFileSync(
  "dist/cli/LICENSES.txt",
  `dispatch.js and credential.js include these packages.\n\n${licences.join("\n\n")}`,
);
