import type { Command } from "commander";
import { addAccessFlags, withSession } from "../settings/access.js";
import { type Format, outputOption, renderData, warn } from "../output.js";
import { renderHistory } from "../render/history.js";

const EXAMPLES = `
Examples:
  kubemoor history
  kubemoor history -o json | jq '.incidents[-1].events[] | select(.kind == "outage")'

Each node's balancer keeps its part of the record on its Node, so this needs no controller.`;

export function addHistoryCommand(program: Command): void {
  const command = program.command("history").description("show the replicas' past outages, drains and findings");
  addAccessFlags(command.addOption(outputOption()));

  command.addHelpText("after", EXAMPLES).action(async (flags: { output?: Format }) => {
    const { readClusterHistory } = await import("../../inspect/cluster/history.js");
    const history = await withSession(flags, (session) => session.diagnosing(readClusterHistory(session, warn)));
    process.stdout.write(flags.output ? renderData(history, flags.output) : renderHistory(history));
  });
}
