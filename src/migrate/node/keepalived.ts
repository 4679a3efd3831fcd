// Runs keepalived for the balancer's virtual address, and takes it away again.
import { once } from "node:events";
import { connect } from "node:net";
import { type BalancerSettings, VIRTUAL_LISTENER_PORT } from "../../balancer/settings.js";
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { readTextIfExists } from "../../base/files.js";
import { SECOND } from "../../base/time/clock.js";
import {
  KEEPALIVED_CONFIG_PATH,
  KEEPALIVED_UNIT,
  keepalivedConfig,
  keepalivedService,
} from "../../deploy/keepalived.js";
import { hasProgram, readUnit } from "../../kernel/systemd/systemctl.js";
import type { Step } from "../procedure.js";
import { hasChangedSinceStart, planFile, systemctlAction } from "./context.js";

const UNIT_PATH = `/etc/systemd/system/${KEEPALIVED_UNIT}`;
/** The address is on this link, so this allows for one lost SYN. */
const CONNECT_TIMEOUT_MS = 2 * SECOND;
/** This matches the directives that release 0.2.0 wrote, with which a holder that has no healthy replica keeps the address. */
const EARLIER_CONFIG = new RegExp(
  [
    "^global_defs { vrrp_version 3 enable_script_security script_user nobody } ",
    `vrrp_script kubemoor { script "/bin/bash -c 'exec 3<>[^']* && grep -qx ok <&3'" interval 1 timeout 2 fall 2 rise 2 init_fail } `,
    "vrrp_instance kubemoor { interface (?<link>\\S+) virtual_router_id (?<routerId>\\d+) priority \\d+ garp_master_delay 1 ",
    "state BACKUP nopreempt advert_int 0\\.5 (?:unicast_peer { (?<peers>[^}]+) } )?virtual_ipaddress { \\S+ } track_script { kubemoor } }$",
  ].join(""),
);

export async function findKeepalivedObstacles({ virtualAddress }: BalancerSettings): Promise<string[]> {
  if (!virtualAddress || (await readUnit(KEEPALIVED_UNIT)).isActive) return [];
  if (!hasProgram("keepalived")) return ["keepalived is not installed. Install your distribution's package."];
  // Only a balancer listens on the second port.
  const [isInUse, isOurs] = await Promise.all(
    [virtualAddress, { ...virtualAddress, port: VIRTUAL_LISTENER_PORT }].map(accepts),
  );
  return isInUse && !isOurs
    ? [
        `something else still serves ${formatEndpoint(virtualAddress)}. Take the address off the old load balancer first.`,
      ]
    : [];
}

/** The operator may have written the file, for unicast or another router id, so it stays unless it is release 0.2.0's, unedited. */
export function wantedKeepalivedConfig(present: string | undefined, ip: string, admin: Endpoint): string {
  if (!present?.includes(` ${ip}/`)) return keepalivedConfig({ ip, peers: [], admin });
  const directives = present.replace(/#.*/g, "").replace(/\s+/g, " ").trim();
  const choices = EARLIER_CONFIG.exec(directives)?.groups;
  if (!choices) return present;
  const { link, routerId, peers } = choices;
  return keepalivedConfig({ ip, link, routerId: Number(routerId), peers: peers?.split(" ") ?? [], admin });
}

export function installKeepalived({ virtualAddress, adminListen }: BalancerSettings): Step {
  if (!virtualAddress) return removeKeepalived();
  return async () => {
    const present = await readTextIfExists(KEEPALIVED_CONFIG_PATH);
    const text = wantedKeepalivedConfig(present, virtualAddress.host, adminListen as Endpoint);
    const files = [
      ...(await planFile(KEEPALIVED_CONFIG_PATH, text)),
      ...(await planFile(UNIT_PATH, keepalivedService())),
    ];
    const unit = await readUnit(KEEPALIVED_UNIT);
    const mustStart = files.length > 0 || !unit.isActive || (await hasChangedSinceStart(KEEPALIVED_CONFIG_PATH, unit));
    return [
      ...files,
      ...(files.length > 0 || unit.needsReload ? [systemctlAction(["daemon-reload"])] : []),
      ...(unit.isEnabled ? [] : [systemctlAction(["enable", KEEPALIVED_UNIT])]),
      ...(mustStart ? [systemctlAction(["restart", KEEPALIVED_UNIT])] : []),
    ];
  };
}

export function removeKeepalived(): Step {
  return async () => {
    const { isActive, isEnabled } = await readUnit(KEEPALIVED_UNIT);
    const files = [...(await planFile(UNIT_PATH, undefined)), ...(await planFile(KEEPALIVED_CONFIG_PATH, undefined))];
    return [
      ...(isActive || isEnabled ? [systemctlAction(["disable", "--now", KEEPALIVED_UNIT])] : []),
      ...files,
      ...(files.length > 0 ? [systemctlAction(["daemon-reload"])] : []),
    ];
  };
}

async function accepts(endpoint: Endpoint): Promise<boolean> {
  const socket = connect({ ...endpoint, signal: AbortSignal.timeout(CONNECT_TIMEOUT_MS) });
  const isOpen = await once(socket, "connect").then(
    () => true,
    () => false,
  );
  socket.destroy();
  return isOpen;
}
