import type { Command } from "commander";
import { splitList } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { TOPICS } from "../../replicas/report.js";
import { addAccessFlags, givenServers, withSession } from "../access.js";
import { type Format, outputOption, renderData } from "../output.js";
import { renderReport } from "../render/replicas.js";

const EXAMPLES = `
Examples:
  kubemoor replicas
  kubemoor replicas --probe --components --ignore 'feature-gates/DRA*' -o json

It needs nothing installed in the cluster, and stores nothing. It exits with 1 on a difference or an unreachable replica.`;

type ReplicasFlags = { probe?: boolean; components?: boolean; ignore?: string[]; output?: Format };

export function addReplicasCommand(program: Command): void {
  const command = program
    .command("replicas")
    .description("show whether the apiservers agree")
    .option("--probe", "also mint a short-lived token at each replica, and have every other review it")
    .option("--components", "also compare the feature gates of kubelets and other components")
    .option("--ignore <pattern...>", "differences to pass over, as TOPIC or TOPIC/SUBJECT; * stands for anything")
    .addOption(outputOption());
  addAccessFlags(command);

  command.addHelpText("after", EXAMPLES).action(async (flags: ReplicasFlags) => {
    const ignore = flags.ignore?.flatMap((text) => (text.includes("/") ? [text] : splitList(text))) ?? [];
    const stray = ignore.find((pattern) => !TOPICS.some((topic) => topic === pattern.split("/")[0]));
    if (stray) throw new ConfigError(`--ignore ${stray}: it must start with one of ${TOPICS.join(", ")}`);
    const [{ Collector }, { summarise }] = await Promise.all([
      import("../../replicas/collector.js"),
      import("../../replicas/summary.js"),
    ]);
    const report = await withSession(flags, async (session) => {
      const collector = new Collector(session);
      return summarise(
        await collector.survey({ ...flags, known: givenServers(flags) }).finally(() => collector.close()),
        ignore,
      );
    });
    process.stdout.write(flags.output ? renderData(report, flags.output) : renderReport(report));
    process.exitCode = report.ok ? 0 : 1;
  });
}
