import type { Command } from "commander";
import type { Narrator } from "../../migrate/plan.js";
import { findDaemonsLeniently } from "../settings/daemon-ports.js";
import { addNodeFolderFlags, type NodeFlags, readKubeletsSettings } from "../settings/node.js";
import { Waiting, warn } from "../output.js";

/** The hook commands are for the units that `adopt node` writes, so the help does not list them. They print to the journal. */
export function addHookCommands(program: Command): void {
  const hook = program.command("hook", { hidden: true }).description("what kubemoor's systemd units run");
  const waiting = new Waiting();
  const narrator: Narrator = {
    action: ({ summary }) => console.log(summary),
    waiting: (why) => waiting.because(why),
    warn,
  };

  const shutdown = hook.command("shutdown").description("leave the control plane, if this node is shutting down");
  addNodeFolderFlags(shutdown, false);
  shutdown.action(async (flags: NodeFlags) => {
    const { leaveForShutdown } = await import("../../migrate/maintenance/run.js");
    await leaveForShutdown(await readKubeletsSettings("maintain", flags), narrator);
    // A step that was given up may still be waiting.
    process.exit(0);
  });

  const boot = hook.command("boot").description("end the drain of the last shutdown, once this node is healthy");
  addNodeFolderFlags(boot, false);
  boot.action(async (flags: NodeFlags) => {
    const { returnAfterBoot } = await import("../../migrate/maintenance/run.js");
    await returnAfterBoot(await readKubeletsSettings("maintain", flags), narrator);
  });

  const handOver = hook.command("hand-over").description("close the connections to the virtual address");
  handOver.action(async () => {
    const [{ handOverAddress }, { THIS_HOST }] = await Promise.all([
      import("../../migrate/hand-over.js"),
      import("../../inspect/this-host.js"),
    ]);
    await handOverAddress(THIS_HOST, (await findDaemonsLeniently({})).balancer.values.adminListen);
  });
}
