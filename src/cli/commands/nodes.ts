import type { Command } from "commander";
import { addAccessFlags, withSession } from "../settings/access.js";
import { type Format, outputOption, renderData, showProgress, warn } from "../output.js";
import { renderNodes } from "../render/nodes.js";

const EXAMPLES = `
Examples:
  kubemoor nodes
  kubemoor nodes --live
  kubemoor nodes -o json | jq -r '.nodes[] | select(.adopted | not) | .name'

A balancer reports about once an hour, and some minutes after a change. --live asks for this moment.`;

export function addNodesCommand(program: Command): void {
  const command = program.command("nodes").description("show what every node's balancer last reported");
  command.option("--live", "have every balancer probe the replicas and report now");
  addAccessFlags(command.addOption(outputOption()));

  command.addHelpText("after", EXAMPLES).action(async (flags: { live?: boolean; output?: Format }) => {
    const { readFleet } = await import("../../inspect/cluster/fleet.js");
    const fleet = await withSession(flags, (session) => readFleet(session, flags.live ? showProgress() : undefined));
    process.stdout.write(flags.output ? renderData(fleet, flags.output) : renderNodes(fleet, Date.now()));
    for (const { error } of fleet.nodes) if (error) warn(error);
  });
}
