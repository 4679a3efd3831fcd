// Lists what one architecture's files bundle, in CycloneDX.
import { VERSION } from "../src/base/version.js";
import { type Architecture, inputsOf, readJson, TOP, write } from "./build.js";

interface Component {
  readonly name: string;
  readonly version: string;
  /** Debian's packages have theirs in the image's /usr/share/doc. */
  readonly license?: string;
  readonly purl?: string;
  /** The hash of the package that was fetched. */
  readonly hash?: { readonly alg: string; readonly content: string };
  readonly isOnlyInImage?: boolean;
}

export function buildSbom(output: string, arch: Architecture): void {
  const all = [
    ...readJson<{ packages: Component[] }>(TOP, "dist/cli/contents.json").packages,
    readJson<Component>(TOP, "node_modules/koffi/package.json"),
    ...readJson<Component[]>(inputsOf(arch), "components.json"),
  ];
  const components = all.map(({ name, version, license, purl, hash, isOnlyInImage }) => ({
    type: "library",
    name,
    version,
    purl: purl ?? `pkg:npm/${name.replace("@", "%40")}@${version}`,
    licenses: license && [{ expression: license }],
    hashes: hash && [hash],
    properties: isOnlyInImage && [{ name: "kubemoor:only-in", value: "image" }],
  }));
  const component = {
    type: "application",
    name: "kubemoor",
    version: VERSION,
    licenses: [{ expression: "Apache-2.0" }],
  };
  const bom = { bomFormat: "CycloneDX", specVersion: "1.6", version: 1, metadata: { component }, components };
  write(output, `${JSON.stringify(bom, undefined, 2)}\n`);
}
