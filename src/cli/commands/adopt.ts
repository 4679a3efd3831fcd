import { type Command, Option } from "commander";
import { BALANCER_SETTINGS } from "../../balancer/settings.js";
import { ConfigError } from "../../base/errors.js";
import { VRRP_SETTINGS } from "../../deploy/settings.js";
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
import { narrate, type ProcedureFlags } from "../render/procedure.js";

const NODE_EXAMPLES = `
Examples, as root on a node:
  kubemoor adopt node --dry-run
  kubemoor adopt node
  kubemoor adopt node --server 10.0.0.11,10.0.0.12,10.0.0.13    # before kubeadm init or join
  kubemoor adopt node --kubespray

If the kubelet does not come back, it puts the node back by itself. It is safe to run again.`;

const CLUSTER_EXAMPLES = `
Examples, once every node is adopted:
  kubemoor adopt cluster --dry-run
  kubemoor adopt cluster
  kubemoor adopt cluster --controller --image registry.example.com/kubemoor:1
  kubemoor adopt cluster --proxy --image registry.example.com/kubemoor:1 --node-selector canary=yes

It exits with 1 while a command remains to be run on another machine. It is safe to run again.`;

type AdoptNodeFlags = NodeFlags & ProcedureFlags & { kubespray?: boolean };
type AdoptClusterFlags = ProcedureFlags & {
  proxy?: boolean;
  controller?: boolean;
  image?: string;
  nodeSelector?: string;
};

export function addAdoptCommand(program: Command): void {
  const adopt = program.command("adopt").description("move a node, or then the cluster, off the load balancer");

  const node = adopt.command("node").description("start the balancer under systemd, and point the kubelet at it");
  const server = { ...BALANCER_SETTINGS.server, help: "the apiservers, for a node that has yet to join" };
  const { listen, metricsListen, virtualAddress } = BALANCER_SETTINGS;
  addPlainFlags(node, { server, listen, metricsListen, virtualAddress, ...VRRP_SETTINGS });
  node.addOption(
    new Option("--kubespray", "take the port of Kubespray's nginx, and change no kubeconfig").conflicts("listen"),
  );
  addNodeFolderFlags(node);
  addProcedureFlags(node);
  node.addHelpText("after", NODE_EXAMPLES).action(async (flags: AdoptNodeFlags) => {
    const { adoptNode } = await import("../../migrate/node/run.js");
    await narrate(flags, "this node's kubelet needs no load balancer", async (options) =>
      adoptNode(await readKubeletsSettings("adopt", flags), flags, options),
    );
  });

  const cluster = adopt
    .command("cluster")
    .description("point kube-proxy and new nodes at the balancers, and install the CRDs");
  addPlainFlags(cluster, ACCESS_SETTINGS);
  cluster
    .option("--proxy", "also replace kube-proxy with kubemoor's proxy")
    .option("--controller", "also run the controller, which keeps clients off a replica that is ready and wrong")
    .option("--image <ref>", "kubemoor's container image, for --proxy and --controller")
    .option("--node-selector <key=value>", "replace kube-proxy only on the nodes with this label");
  addProcedureFlags(cluster);
  cluster.addHelpText("after", CLUSTER_EXAMPLES).action(async (flags: AdoptClusterFlags) => {
    const { proxy, controller, image, nodeSelector } = flags;
    if (Boolean(proxy || controller) !== Boolean(image) || (nodeSelector && !proxy))
      throw new ConfigError(
        "give --image together with --proxy or --controller, and --node-selector only with --proxy",
      );
    const [{ adoptCluster }, { parseNodeLabel }] = await Promise.all([
      import("../../migrate/cluster/run.js"),
      import("../../migrate/cluster/service-proxy.js"),
    ]);
    const choice =
      proxy && image
        ? { image, label: nodeSelector === undefined ? undefined : parseNodeLabel(nodeSelector) }
        : undefined;
    await narrate(flags, "the cluster's own components need no load balancer", async (options) => {
      const session = await openSession(readAdminAccess("adopt", flags), true);
      return adoptCluster(session, { proxy: choice, controllerImage: controller ? image : undefined }, options).finally(
        () => session.close(),
      );
    });
  });
}
