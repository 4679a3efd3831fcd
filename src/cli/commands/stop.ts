import type { Command } from "commander";
import { askAll } from "../../workstation/balancer/control.js";

const EXAMPLES = `
Examples:
  kubemoor stop

Their connections end, and the next client starts its balancer again. A node's daemons are stopped with systemctl.`;

export function addStopCommand(program: Command): void {
  const command = program
    .command("stop")
    .description("stop the balancers that your own clients have started on demand");
  command.addHelpText("after", EXAMPLES).action(async () => {
    const stopped = await askAll({ stop: true });
    for (const { port, server } of stopped)
      console.log(`Stopped the balancer on port ${port}${server ? `, for ${server}` : ""}.`);
    if (stopped.length === 0) console.log("No balancer of yours runs on demand.");
  });
}
