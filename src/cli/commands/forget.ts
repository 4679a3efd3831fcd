import type { Command } from "commander";
import { addAccessFlags, withSession } from "../settings/access.js";
import { Waiting, warn } from "../output.js";

const EXAMPLES = `
Examples:
  kubemoor forget cp-2
  kubemoor forget 10.0.0.12

It refuses a replica that still serves. If an apiserver appears at that address again, every node uses it.`;

export function addForgetCommand(program: Command): void {
  const command = program
    .command("forget")
    .description("retire a replica that is gone for good, on every node")
    .argument("<replica>", "the replica's name or address, as `kubemoor status` shows");
  addAccessFlags(command);

  command.addHelpText("after", EXAMPLES).action(async (wanted: string, flags) => {
    const { forgetReplica } = await import("../../replicas/change/forget.js");
    const waiting = new Waiting();
    const { address } = await withSession(flags, (session) =>
      forgetReplica(session, wanted, { warn, waiting: (reason) => waiting.because(reason) }),
    );
    console.log(`the replica at ${address} is forgotten: kubemoor's clients no longer probe or count it`);
  });
}
