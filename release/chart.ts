// Packs the chart's templates with the CRDs, the alert rules and the dashboard, each of which has its one source elsewhere.
import { join } from "node:path";
import { VERSION } from "../src/base/version.js";
import { buildManifests } from "../src/deploy/manifests.js";
import { copy, inScratch, run, TOP, write } from "./build.js";

export const helmPath = (): string => join(process.env.OUTSIDE_CLIENTS ?? "", "helm");

export async function buildChart(output: string): Promise<void> {
  const crds = await buildManifests(["crds"], {}, console.error);
  inScratch((scratch) => {
    const dir = join(scratch, "kubemoor");
    copy(join(TOP, "release/chart"), dir);
    write(join(dir, "crds/kubemoor.yaml"), crds);
    copy(join(TOP, "LICENSE"), join(dir, "LICENSE"));
    for (const name of ["alerts.yaml", "dashboard.json"]) copy(join(TOP, "deploy", name), join(dir, "files", name));
    run(helmPath(), "package", dir, `--version=${VERSION}`, `--app-version=${VERSION}`, `--destination=${scratch}`);
    copy(join(scratch, `kubemoor-${VERSION}.tgz`), output);
  });
}
