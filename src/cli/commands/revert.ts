import type { Command } from "commander";
import { type Endpoint, parseServer } from "../../base/address.js";
import { ACCESS_SETTINGS } from "../../kube/settings.js";
import { openSession } from "../settings/access.js";
import { addPlainFlags } from "../settings/flags.js";
import {
  addNodeFolderFlags,
  addProcedureFlags,
  type NodeFlags,
  readAdminAccess,
  readKubeletsSettings,
} from "../settings/node.js";
import { outputOption } from "../output.js";
import { narrate, type ProcedureFlags } from "../render/procedure.js";

const EXAMPLES = `
Examples, with the load balancer running:
  kubemoor revert cluster    # first, once
  kubemoor revert node       # then as root on each node

Each goes back to the address that adopt recorded, or to --server, and refuses unless that answers.`;

const SERVER_FLAG = [
  "--server <host:port>",
  "the load balancer to go back to, if not the one that adopt recorded",
] as const;

type RevertFlags = ProcedureFlags & { server?: string };

export function addRevertCommand(program: Command): void {
  const revert = program.command("revert").description("go back to the load balancer").addHelpText("after", EXAMPLES);
  const targetOf = (server: string | undefined): Endpoint | undefined =>
    server === undefined ? undefined : parseServer(server);

  const node = revert.command("node").description("point this node's kubeconfigs back, and remove the balancer");
  addNodeFolderFlags(node.option(...SERVER_FLAG));
  addProcedureFlags(node);
  node.addHelpText("after", EXAMPLES).action(async ({ server, ...flags }: RevertFlags & NodeFlags) => {
    const { revertNode } = await import("../../migrate/node/run.js");
    const target = targetOf(server);
    await narrate(flags, "this node does not use kubemoor", async (options) =>
      revertNode(await readKubeletsSettings("revert", flags), target, options),
    );
  });

  const cluster = revert
    .command("cluster")
    .description("point kube-proxy and new nodes back, and remove kubemoor's objects");
  const { kubeconfig, context: contextSetting } = ACCESS_SETTINGS;
  addPlainFlags(cluster.option(...SERVER_FLAG), { kubeconfig, context: contextSetting });
  cluster.option("--dry-run", "print the plan with diffs, and change nothing").addOption(outputOption());
  cluster.addHelpText("after", EXAMPLES).action(async ({ server, ...flags }: RevertFlags) => {
    const [{ revertCluster }, { findContext }] = await Promise.all([
      import("../../migrate/cluster/run.js"),
      import("../../kubeconfig/find.js"),
    ]);
    const [target, access] = [targetOf(server), readAdminAccess("revert", flags)];
    await narrate(flags, "the cluster's own components do not use kubemoor", async (options) => {
      const context = await findContext(
        access.kubeconfig,
        access.context,
        "give one with --kubeconfig, or set KUBECONFIG",
      );
      const session = await openSession(access, true, context);
      return revertCluster(session, context, target, options).finally(() => session.close());
    });
  });
}
