import type { Command } from "commander";
import { addAccessFlags, givenServers, withSession } from "../settings/access.js";
import { type Format, outputOption, renderData } from "../output.js";
import { renderDrains, renderReport } from "../render/replicas.js";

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
    .option(
      "--probe",
      "also have every replica review a short-lived token from each, and call the webhooks with dry-run writes",
    )
    .option("--components", "also compare the feature gates of kubelets and other components")
    .option("--ignore <pattern...>", "findings to ignore, as TOPIC or TOPIC/SUBJECT; * stands for anything")
    .addOption(outputOption());
  addAccessFlags(command);

  command.addHelpText("after", EXAMPLES).action(async (flags: ReplicasFlags) => {
    const [{ parseIgnorePatterns }, { compareOnce }] = await Promise.all([
      import("../../replicas/ignore.js"),
      import("../../replicas/compare-once.js"),
    ]);
    const ignore = parseIgnorePatterns(flags.ignore ?? []);
    const { probe, components } = flags;
    const report = await withSession(flags, (session) =>
      compareOnce(session, { known: givenServers(flags), probe, components }, ignore),
    );
    process.stdout.write(
      flags.output ? renderData(report, flags.output) : renderReport(report) + renderDrains(report.drains),
    );
    process.exitCode = report.ok ? 0 : 1;
  });
}
