import type { Command } from "commander";
import { addAccessFlags, withSession } from "../settings/access.js";
import { type Format, outputOption, renderData, warn } from "../output.js";
import { renderNodes } from "../render/nodes.js";

const EXAMPLES = `
Examples:
  kubemoor nodes
  kubemoor nodes -o json | jq -r '.nodes[] | select(.adopted | not) | .name'

A balancer reports about once an hour, and some minutes after a change. For this moment, run kubemoor status on the node.`;

export function addNodesCommand(program: Command): void {
  const command = program.command("nodes").description("show what every node's balancer last reported");
  addAccessFlags(command.addOption(outputOption()));

  command.addHelpText("after", EXAMPLES).action(async (flags: { output?: Format }) => {
    const { listFleet } = await import("../../inspect/cluster/fleet.js");
    const nodes = await withSession(flags, listFleet);
    process.stdout.write(flags.output ? renderData({ nodes }, flags.output) : renderNodes(nodes, Date.now()));
    for (const { error } of nodes) if (error) warn(error);
  });
}
