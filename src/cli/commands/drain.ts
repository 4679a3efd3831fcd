import type { Command } from "commander";
import { addAccessFlags, withSession } from "../settings/access.js";
import { warn } from "../output.js";

const COMMANDS = [
  {
    name: "drain",
    drained: true,
    help: "move balancers and library clients off a replica",
    outcome: "is drained: kubemoor's clients are moving off it",
  },
  {
    name: "undrain",
    drained: false,
    help: "let balancers and library clients use a drained replica again",
    outcome: "is no longer drained: clients will return over some minutes",
  },
];

export function addDrainCommands(program: Command): void {
  for (const { name, drained, help, outcome } of COMMANDS) {
    const command = program
      .command(name)
      .description(help)
      .argument("<replica>", "the replica's name or address, as `kubemoor replicas` shows");
    addAccessFlags(command);
    command.addHelpText("after", `\nExample:\n  kubemoor ${name} cp-2`).action(async (replica: string, flags) => {
      const { setDrained } = await import("../../replicas/change/drain.js");
      console.log(`${await withSession(flags, (session) => setDrained(session, replica, drained, warn))} ${outcome}`);
    });
  }
}
