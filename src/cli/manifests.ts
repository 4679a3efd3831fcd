import { Argument, type Command } from "commander";
import { stringify } from "yaml";
import { crds } from "../deploy/crds.js";
import { controllerRights, drainRights, proxyRights } from "../deploy/rbac.js";

const PARTS: Readonly<Record<string, () => object[]>> = {
  crds,
  rbac: () => [...proxyRights(), ...controllerRights(), ...drainRights()],
};

export function addManifestsCommand(program: Command): void {
  program
    .command("manifests")
    .description("print what a cluster needs, for kubectl apply")
    .addArgument(new Argument("[part...]", "only these").choices(Object.keys(PARTS)))
    .action((parts: string[]) => {
      const objects = (parts.length > 0 ? parts : Object.keys(PARTS)).flatMap((part) => PARTS[part]?.() ?? []);
      process.stdout.write(objects.map((object) => stringify(object, { aliasDuplicateObjects: false })).join("---\n"));
    });
}
