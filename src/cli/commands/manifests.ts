import { Argument, type Command } from "commander";
import {
  CLUSTER_PARTS,
  KEEPALIVED_SETTINGS,
  MANIFEST_PARTS,
  MANIFEST_SETTINGS,
  type ManifestFlags,
  type ManifestPart,
  NODE_LAYOUT_SETTINGS,
} from "../../deploy/settings.js";
import { addPlainFlags } from "../settings/flags.js";
import { warn } from "../output.js";

const EXAMPLES = `
With no part named, it prints the cluster's parts: ${CLUSTER_PARTS.join(", ")}.

Examples:
  kubemoor manifests --server 10.0.0.11,10.0.0.12 --image registry.example.com/kubemoor:1 --cluster-cidr 10.244.0.0/16 | kubectl apply -f -
  kubemoor manifests balancer-socket > /etc/systemd/system/kubemoor-balancer.socket
  kubemoor manifests balancer-service --server 10.0.0.11,10.0.0.12 > /etc/systemd/system/kubemoor-balancer.service`;

export function addManifestsCommand(program: Command): void {
  const command = program
    .command("manifests")
    .description("print what a cluster or a node needs to run kubemoor")
    .addArgument(new Argument("[part...]", "print only these parts").choices(MANIFEST_PARTS))
    .option("--image <ref>", "kubemoor's container image")
    .option("--proxy-config <file>", "kube-proxy's config file, whose settings the proxy then gets");
  addPlainFlags(command, { ...MANIFEST_SETTINGS, ...NODE_LAYOUT_SETTINGS, ...KEEPALIVED_SETTINGS });

  command.addHelpText("after", EXAMPLES).action(async (named: ManifestPart[], flags: ManifestFlags) => {
    const { buildManifests } = await import("../../deploy/manifests.js");
    process.stdout.write(await buildManifests(named, flags, warn));
  });
}
