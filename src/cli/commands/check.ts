import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Command } from "commander";
import { BALANCER_STATUS } from "../../balancer/status.js";
import { paint } from "../../base/colour.js";
import { messageOf } from "../../base/errors.js";
import type { CheckInputs, CheckResult } from "../../check/types.js";
import { resolveSettings } from "../../config/settings.js";
import { statusIfRunning } from "../../daemon/admin-client.js";
import { PROXY_SETTINGS } from "../../proxy/settings/table.js";
import { PROXY_STATUS } from "../../proxy/status.js";
import { addAccessFlags, givenServers, withSession } from "../access.js";
import { addDaemonFlags, findDaemons } from "../daemon-ports.js";
import { addPlainFlags } from "../flags.js";
import { type Format, outputOption, renderData, renderTable } from "../output.js";

const COLOURS = { ok: "green", "not checked": "yellow", todo: "yellow", failed: "red" } as const;

const EXAMPLES = `
Example, as root on a node:
  kubemoor check

It uses the kubelet's kubeconfig unless given another, and changes nothing. It exits with 1 if a check fails.`;

type CheckFlags = { kubernetesDir: string; kubeconfig?: string[]; output?: Format };

export function addCheckCommand(program: Command): void {
  const command = program.command("check").description("say whether this node and its cluster are ready for kubemoor");
  addAccessFlags(command);
  addPlainFlags(command, { nodeName: PROXY_SETTINGS.nodeName });
  addDaemonFlags(command);
  command
    .option("--kubernetes-dir <dir>", "where this node's kubeconfigs are", "/etc/kubernetes")
    .addOption(outputOption());

  command.addHelpText("after", EXAMPLES).action(async (flags: CheckFlags) => {
    const checks = await checkAll(flags);
    const isOk = checks.every(({ state }) => state !== "failed");
    const rows = checks.flatMap((check) => [
      [paint(COLOURS[check.state], check.state), check.id, check.detail],
      ...("remedy" in check ? [["", "", check.remedy]] : []),
    ]);
    process.stdout.write(flags.output ? renderData({ ok: isOk, checks }, flags.output) : renderTable(rows));
    process.exitCode = isOk ? 0 : 1;
  });
}

async function checkAll(flags: CheckFlags): Promise<(CheckResult & { id: string })[]> {
  const [{ gatherClusterFacts, runChecks }, { Members }] = await Promise.all([
    import("../../check/run.js"),
    import("../../replicas/observe/members.js"),
  ]);
  const {
    balancer: { values: ours },
    proxyAdmin,
  } = await findDaemons(flags);
  const proxys = resolveSettings(PROXY_SETTINGS, "", { flags, env: process.env }).values;
  const facts: Omit<CheckInputs, "cluster"> = {
    nodeName: proxys.nodeName,
    kubernetesDir: flags.kubernetesDir,
    stateDir: ours.stateDir,
    ports: {
      balancer: [...ours.listen, ours.adminListen].filter((each) => each !== undefined),
      proxy: [proxyAdmin, proxys.healthzBindAddress, proxys.metricsBindAddress].filter((each) => each !== undefined),
    },
    balancer: await statusIfRunning(BALANCER_STATUS, ours.adminListen),
    proxy: await statusIfRunning(PROXY_STATUS, proxyAdmin),
  };

  const kubelets = join(flags.kubernetesDir, "kubelet.conf");
  const useKubelets = !flags.kubeconfig && !process.env.KUBECONFIG && existsSync(kubelets);
  return withSession(useKubelets ? { ...flags, kubeconfig: [kubelets] } : flags, async (session) => {
    const members = new Members(session);
    const checking = gatherClusterFacts(session, members, givenServers(flags), facts.nodeName).then((cluster) =>
      runChecks({ ...facts, cluster }),
    );
    return checking.finally(() => members.close());
  }).catch((error: unknown) => runChecks({ ...facts, cluster: messageOf(error) }));
}
