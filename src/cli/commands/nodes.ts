import type { Command } from "commander";
import { addAccessFlags, withSession } from "../settings/access.js";
import { type Format, outputOption, renderData, showProgress, warn } from "../output.js";
import { renderNodes } from "../render/nodes.js";

const EXAMPLES = `
Examples:
  kubemoor nodes
  kubemoor nodes --live
  kubemoor nodes -o json | jq -r '.nodes[] | select(.adopted | not) | .name'

Up to 100 nodes are asked for this moment. A larger fleet is shown by its last reports, unless you give --live.`;

export function addNodesCommand(program: Command): void {
  const command = program.command("nodes").description("show what every node's balancer sees");
  command.option("--live", "have every balancer probe the replicas and report now, however many there are");
  addAccessFlags(command.addOption(outputOption()));

  command.addHelpText("after", EXAMPLES).action(async (flags: { live?: boolean; output?: Format }) => {
    const { readFleet } = await import("../../inspect/cluster/fleet.js");
    const fleet = await withSession(flags, (session) =>
      session.diagnosing(readFleet(session, flags.live ?? false, showProgress())),
    );
    process.stdout.write(flags.output ? renderData(fleet, flags.output) : renderNodes(fleet, Date.now()));
    for (const { error } of fleet.nodes) if (error) warn(error);
  });
}
