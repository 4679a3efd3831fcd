import type { Command } from "commander";
import { renderSettings } from "../config/render.js";
import type { ResolvedSettings, SettingSources, SettingsTable } from "../config/settings.js";
import type { Log } from "../daemon/log.js";
import type { Daemon } from "../daemon/run.js";
import { nameThisProcess } from "../kernel/processes.js";
import { notifyReady } from "../kernel/systemd/notify.js";
import { whyProxyIsUnused } from "../kubeconfig/proxy.js";
import { addFlags } from "./settings/flags.js";
import { warn } from "./output.js";

interface DaemonCommand<S> {
  readonly table: SettingsTable<S>;
  readonly fileKind: string;
  read(flags: SettingSources["flags"]): Promise<ResolvedSettings<S> & { readonly warnings?: readonly string[] }>;
  /** `create` imports the daemon, so that the other commands start quickly. It resolves to undefined after a one-off job such as --init-only. */
  create(settings: S, log: Log): Promise<Daemon | undefined>;
}

export function addDaemonCommand<S>(command: Command, { table, fileKind, read, create }: DaemonCommand<S>): void {
  addFlags(command, table);
  command.option("--print-config", "print each setting and where it came from, and exit");

  command.action(async (flags: SettingSources["flags"]) => {
    const settings = await read(flags);
    const stray = settings.strayVariables.map(
      (name) => `${name} is not a setting of the ${command.name()}, and has no effect`,
    );
    const warnings = [...(settings.warnings ?? []), ...stray, ...whyProxyIsUnused(process.env, command.name())];
    if (flags.printConfig) {
      for (const warning of warnings) warn(warning);
      return void process.stdout.write(renderSettings(table, fileKind, settings));
    }
    const [{ createLog }, { runDaemon }] = await Promise.all([
      import("../daemon/stderr-log.js"),
      import("../daemon/run.js"),
    ]);
    nameThisProcess();
    const log = createLog();
    for (const warning of warnings) log.warn({}, warning);
    const daemon = await create(settings.values, log);
    if (daemon) await runDaemon(daemon, log, () => notifyReady((failure) => daemon.problems.set("watchdog", failure)));
  });
}
