import type { Command } from "commander";
import type { Log } from "../base/log.js";
import type { Daemon } from "./daemon.js";
import { addFlags, type Inputs, renderSettings, type Resolved, type Table } from "./settings.js";

export interface DaemonCommand<S> {
  readonly table: Table<S>;
  readonly fileKind: string;
  read(flags: Inputs["flags"]): Promise<Resolved<S> & { readonly warnings?: readonly string[] }>;
  /** It imports the daemon only now, so that the other commands start quickly. It may also do a job and give none. */
  create(settings: S, log: Log): Promise<Daemon | undefined>;
}

export function addDaemonCommand<S>(command: Command, { table, fileKind, read, create }: DaemonCommand<S>): void {
  addFlags(command, table);
  command.option("--print-config", "print each setting and where it came from, and exit");

  command.action(async (flags: Inputs["flags"]) => {
    const settings = await read(flags);
    const stray = settings.strayVariables.map(
      (name) => `${name} is not a setting of the ${command.name()}, and has no effect`,
    );
    const warnings = [...(settings.warnings ?? []), ...stray];
    if (flags.printConfig) {
      for (const warning of warnings) console.error(`warning: ${warning}`);
      return void process.stdout.write(renderSettings(table, fileKind, settings));
    }
    const { createLog, runDaemon } = await import("./daemon.js");
    const log = createLog();
    for (const warning of warnings) log.warn({}, warning);
    const daemon = await create(settings.values, log);
    if (daemon) await runDaemon(daemon, log);
  });
}
