// What the program offers: its help, and its metrics.
import { Balancer } from "../../src/balancer/balancer.js";
import { BALANCER_SETTINGS } from "../../src/balancer/settings.js";
import { resolveSettings, type SettingsTable } from "../../src/config/settings.js";
import { createProgram } from "../../src/cli/program.js";
import { Controller } from "../../src/controller/controller.js";
import { CONTROLLER_SETTINGS } from "../../src/controller/settings.js";
import { silentLog } from "../../src/daemon/log.js";
import { ServiceProxy } from "../../src/proxy/proxy.js";
import { PROXY_SETTINGS } from "../../src/proxy/settings/table.js";

const program = createProgram();

export function help(name?: string) {
  const command = program.commands.find((each) => each.name() === name);
  return (command ? [command, ...command.commands] : [program]).map((each) => each.helpInformation()).join("");
}

export async function exportedMetrics() {
  const defaults = <S>(table: SettingsTable<S>, flags = {}) => resolveSettings(table, "", { flags, env: {} }).values;
  const meters = [
    new Balancer(defaults(BALANCER_SETTINGS, { serviceIp: "auto" }), silentLog)["metrics"],
    new ServiceProxy(defaults(PROXY_SETTINGS), silentLog)["metrics"],
    new Controller(defaults(CONTROLLER_SETTINGS), silentLog)["metrics"],
  ];
  return new Set(
    (await Promise.all(meters.map((each) => each.page()))).flatMap(
      ({ body }) => body.match(/(?<=^# TYPE )\S+/gm) ?? [],
    ),
  );
}
