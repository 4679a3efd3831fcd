import { type Command, Option } from "commander";
import { chooseListener } from "../../balancer/destination.js";
import { BALANCER_CONFIG_KIND, BALANCER_SETTINGS } from "../../balancer/settings.js";
import type { Endpoint } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { HOUR, SECOND } from "../../base/time/clock.js";
import * as kinds from "../../config/kinds.js";
import { readSettings, resolveSettings } from "../../config/settings.js";
import { defaultKubeconfigs } from "../../kubeconfig/default-paths.js";
import { LOOPBACK } from "../../workstation/balancer/control.js";
import type { KubeconfigEdit } from "../../workstation/files/apply-edit.js";
import { isFileOfRun } from "../../workstation/run/folder.js";
import { warn } from "../output.js";
import { addFlags } from "../settings/flags.js";

const EXAMPLES = `
Examples:
  kubemoor kubeconfig --on-demand --write
  kubemoor kubeconfig --restore --write
  kubemoor kubeconfig --export --context staging > staging.yaml
  kubemoor kubeconfig /etc/kubernetes/kubelet.conf --server 10.0.0.11,10.0.0.12,10.0.0.13
  kubemoor kubeconfig /etc/kubernetes/kubelet.conf --write && systemctl restart kubelet

Without --write, it shows the change on a terminal, with secrets hidden, and prints the whole new file anywhere else.
The file keeps seeds for the balancer: those of --server, else the replicas that the balancer knows, else its old server.`;

const ON_DEMAND_SETTINGS = {
  server: BALANCER_SETTINGS.server,
  listen: BALANCER_SETTINGS.listen,
  idle: { kind: kinds.duration(4 * SECOND, 24 * HOUR), default: "5m", help: "" },
};

/** The flags --config and --admin-listen apply only to a node's balancer. */
const NODE_ONLY = ["config", "adminListen"];

type KubeconfigFlags = {
  write?: boolean;
  context?: string;
  all?: boolean;
  onDemand?: boolean;
  restore?: boolean;
  export?: boolean;
  idle?: string;
  listen?: string[];
};

export function addKubeconfigCommand(program: Command): void {
  const command = program
    .command("kubeconfig")
    .description("point a kubeconfig at the balancer")
    .argument("[file]", "the kubeconfig to change; without it, $KUBECONFIG or ~/.kube/config");
  addFlags(command, BALANCER_SETTINGS, ["server", "listen", "adminListen", "context"]);
  const onDemand = new Option(
    "--on-demand",
    "have kubectl and other clients start a balancer of their own, on any machine",
  );
  const plain = new Option("--export", "print one context as a file that needs neither kubemoor nor any other file");
  command
    .addOption(onDemand.conflicts(NODE_ONLY))
    .option("--idle <duration>", "with --on-demand, how long an unused balancer stays (default: 5m)")
    .addOption(new Option("--restore", "undo either change").conflicts(["onDemand", "listen", ...NODE_ONLY]))
    .option("--all", "with --on-demand or --restore, every context that leads to this context's cluster")
    .addOption(plain.conflicts(["onDemand", "restore", "write", "listen", ...NODE_ONLY]))
    .option("--write", "edit the file once a test request has succeeded")
    .addHelpText("after", EXAMPLES);

  command.action(async (path: string | undefined, flags: KubeconfigFlags) => {
    if (flags.idle && !flags.onDemand) throw new ConfigError("--idle has an effect only with --on-demand");
    if (flags.all && !flags.onDemand && !flags.restore)
      throw new ConfigError("--all has an effect only with --on-demand or --restore");
    const paths = path === undefined ? defaultKubeconfigs() : [path];
    if (flags.export) {
      if (process.stdout.isTTY) throw new ConfigError("--export prints credentials; redirect it to a file");
      const { exportKubeconfig } = await import("../../workstation/restore.js");
      return void process.stdout.write(await exportKubeconfig(paths, flags.context, oneServerIn(flags)));
    }
    if (paths.some(isFileOfRun))
      throw new ConfigError("inside kubemoor run, this would change a temporary file; run it outside");
    const { applyEdit } = await import("../../workstation/files/apply-edit.js");
    const unwritten = process.stdout.isTTY ? "preview" : "print";
    const { output, notes, warnings } = await applyEdit(
      paths,
      flags.write ? "write" : unwritten,
      await planEdit(paths, flags),
    );
    process.stdout.write(output);
    for (const note of notes) console.error(note);
    for (const warning of warnings) warn(warning);
  });
}

async function planEdit(paths: readonly string[], flags: KubeconfigFlags): Promise<KubeconfigEdit> {
  // The balancer's own context belongs to its own kubeconfig, so only the flag counts here.
  const { context: contextName, all: isAll = false, write: isWritten = false } = flags;
  if (!flags.onDemand && !flags.restore) {
    const { server, listen, adminListen } = (await readSettings(BALANCER_SETTINGS, BALANCER_CONFIG_KIND, flags)).values;
    const request = {
      contextName,
      balancer: chooseListener(listen),
      admin: adminListen,
      servers: server,
      isTested: isWritten,
    };
    return (await import("../../workstation/node-balancer/point.js")).planNodeBalancer(paths, request);
  }
  const { server: servers, listen, idle } = resolveSettings(ON_DEMAND_SETTINGS, "", { flags, env: {} }).values;
  if (flags.restore) {
    return (await import("../../workstation/restore.js")).planRestore({
      contextName,
      isAll,
      server: oneServerIn(flags),
    });
  }
  if (flags.listen && (listen.length > 1 || listen[0]?.host !== LOOPBACK))
    throw new ConfigError(`with --on-demand, --listen takes one port on ${LOOPBACK}`);
  const request = {
    contextName,
    isAll,
    servers,
    port: flags.listen && listen[0]?.port,
    idleMs: flags.idle ? idle : undefined,
    isWritten,
  };
  return (await import("../../workstation/conversion/convert.js")).planConversion(paths, request);
}

function oneServerIn(flags: KubeconfigFlags): Endpoint | undefined {
  const [server, second] = resolveSettings(ON_DEMAND_SETTINGS, "", { flags, env: {} }).values.server;
  if (second) throw new ConfigError("--restore and --export take one address in --server");
  return server;
}
