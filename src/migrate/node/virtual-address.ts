// Works out a node's part in the cluster's virtual address. The control-plane nodes hold it, and no others.
import { isDeepStrictEqual } from "node:util";
import { valueOf } from "../../api/reading.js";
import { type BalancerSettings } from "../../balancer/settings.js";
import type { Endpoint } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { type ResolvedSettings, resolveSettings, type SettingSources } from "../../config/settings.js";
import {
  choicesIn,
  KEEPALIVED_CONFIG_PATH,
  KEEPALIVED_UNIT,
  keepalivedConfig,
  sourceAddress,
} from "../../deploy/keepalived.js";
import { VRRP_SETTINGS } from "../../deploy/settings.js";
import { UNITS_DIR } from "../../deploy/units.js";
import { describeConfigMap } from "../../inspect/cluster/config-maps.js";
import { VIRTUAL_ADDRESS_RECORD, virtualAddressData, type VrrpGroup } from "../../inspect/cluster/virtual-address.js";
import type { Inspection } from "../../inspect/inspection.js";
import { isControlPlane, type ObservedNode } from "../../inspect/node/node.js";
import type { ChangePlan } from "../plan.js";
import type { NodeAction, NodePorts } from "./actions.js";
import { planAddressGuard } from "./address-guard.js";

const OUR_HEADER = "# kubemoor adopt node writes this file. To make it your own, remove this line.\n";
/** The pattern matches the directives that release 0.2.0 wrote, with no header. With those, a holder that cannot serve keeps the address. */
const EARLIER_CONFIG = new RegExp(
  [
    "^global_defs { vrrp_version 3 enable_script_security script_user nobody } ",
    `vrrp_script kubemoor { script "/bin/bash -c 'exec 3<>[^']* && grep -qx ok <&3'" interval 1 timeout 2 fall 2 rise 2 init_fail } `,
    "vrrp_instance kubemoor { interface \\S+ virtual_router_id \\d+ priority \\d+ garp_master_delay 1 ",
    "state BACKUP nopreempt advert_int 0\\.5 (unicast_peer { [^}]+ } )?virtual_ipaddress { \\S+ } track_script { kubemoor } }$",
  ].join(""),
);

export interface Holding extends ChangePlan<NodePorts> {
  /** The configuration is undefined while keepalived is not to run here. */
  readonly keepalivedConfig: string | undefined;
  /** The guard comes before every other action. */
  readonly guard: readonly NodeAction[];
}

export const NOT_HOLDING: Holding = { keepalivedConfig: undefined, guard: [], actions: [] };

type VrrpFlags = ResolvedSettings<{ interface: string | undefined; routerId: number; peer: readonly string[] }>;

export function isOurKeepalivedConfig(text: string, { files }: ObservedNode): boolean {
  const directives = text.replace(/#.*/g, "").replace(/\s+/g, " ").trim();
  return (
    text.startsWith(OUR_HEADER) || (files.has(`${UNITS_DIR}/${KEEPALIVED_UNIT}`) && EARLIER_CONFIG.test(directives))
  );
}

/** Gives the address that the node gets where no flag names one. */
export function clustersAddress({ node, cluster }: Inspection): Endpoint | undefined {
  const record = cluster?.virtualAddress.value;
  if (!isControlPlane(node)) return undefined;
  return record ? record.address : node.settings.balancer.virtualAddress;
}

export function planHolding(
  inspection: Inspection,
  settings: BalancerSettings,
  flags: SettingSources["flags"],
): Holding {
  const { node, cluster } = inspection;
  const { virtualAddress: address, adminListen } = settings;
  const vrrpFlags = resolveSettings(VRRP_SETTINGS, "", { flags, env: {} });
  const givenFlag = Object.values(vrrpFlags.origins).find((origin) => origin !== "default");
  const record = cluster?.virtualAddress.value;
  if (!address) {
    if (givenFlag) throw new ConfigError(`${givenFlag} has an effect only on a node with a virtual address`);
    const isTurnedOff = flags.virtualAddress !== undefined;
    const plan = record && share(inspection, isTurnedOff ? { address, routerId: 0, peers: [] } : record, undefined);
    return { ...NOT_HOLDING, ...plan };
  }
  if (node.hasJoined && !isControlPlane(node))
    throw new ConfigError(
      "only a control-plane node holds the virtual address; leave out --virtual-address, and take virtualAddress out of balancer.yaml",
    );

  const present = node.files.text(KEEPALIVED_CONFIG_PATH);
  const operators = present !== undefined && !isOurKeepalivedConfig(present, node) ? present : undefined;
  if (operators !== undefined && (givenFlag || !operators.includes(address.host))) {
    const cause = givenFlag ? `${givenFlag} would have no effect` : `it does not name ${address.host}`;
    throw new ConfigError(`${KEEPALIVED_CONFIG_PATH} is your own, and ${cause}; edit it, or delete it`);
  }
  const { routerId, link, named } = chooseVrrp(inspection, vrrpFlags);
  if (link && !valueOf(node.links).some(({ name }) => name === link))
    throw new ConfigError(`this node has no link ${link}; name the virtual address's link with --interface`);
  const options = { ip: address.host, link, routerId: routerId || undefined, admin: adminListen as Endpoint };
  const source = named.length > 0 ? sourceAddress({ ...options, peers: named }, valueOf(node.links)) : undefined;
  const withSource = (others: readonly string[]): string[] => [...new Set([...others, source ?? []].flat())].sort();
  const group = { address, routerId, peers: withSource(named) };

  // A node that the others send nothing would take the address beside its holder.
  const unaware = source ? findHoldersWithoutPeer(inspection, source) : [];
  if (unaware.length > 0) {
    const purpose = `have its keepalived send to ${source} too`;
    const instructions = unaware.map((where) => ({ where, command: "kubemoor adopt node", purpose }));
    return { ...NOT_HOLDING, ...share(inspection, group, undefined), notes: [], instructions };
  }
  const operatorsPeers = choicesIn(operators).peers;
  return {
    ...share(inspection, group, operatorsPeers.length > 0 ? withSource(operatorsPeers) : group.peers),
    obstacles: node.hasKeepalived ? [] : ["keepalived is not installed. Install your distribution's package."],
    guard: planAddressGuard(inspection, address),
    keepalivedConfig:
      operators ?? OUR_HEADER + keepalivedConfig({ ...options, peers: group.peers }, valueOf(node.links)),
  };
}

/** A flag comes first, then the cluster's record, and then what this node's keepalived was given before. */
function chooseVrrp(
  { node, cluster }: Inspection,
  { values, origins }: VrrpFlags,
): { routerId: number; link: string | undefined; named: readonly string[] } {
  const record = cluster?.virtualAddress.value;
  const text = node.files.text(KEEPALIVED_CONFIG_PATH);
  const local = choicesIn(text);
  const inherited = record?.address ? record : { routerId: local.routerId ?? 0, peers: local.peers };
  // The operator's own file is used as it is, so the cluster's record follows it.
  const operators = text === undefined || isOurKeepalivedConfig(text, node) ? undefined : local.routerId;
  return {
    routerId: operators ?? (origins.routerId === "default" ? inherited.routerId : values.routerId),
    link: values.interface ?? local.link,
    named: origins.peer === "default" ? inherited.peers : values.peer,
  };
}

function findHoldersWithoutPeer(inspection: Inspection, peer: string): string[] {
  if (inspection.node.unit(KEEPALIVED_UNIT).isActive) return [];
  const holders = inspection.cluster?.virtualAddress.value?.holders;
  return otherHolders(inspection).filter((name) => holders?.get(name)?.includes(peer) === false);
}

/** Plans to have the cluster's record say `group`, and that this node's keepalived has `ownPeers`. */
function share(
  inspection: Inspection,
  group: VrrpGroup,
  ownPeers: readonly string[] | undefined,
): ChangePlan<NodePorts> {
  const { node, cluster } = inspection;
  const name = describeConfigMap(VIRTUAL_ADDRESS_RECORD);
  if (!cluster || !isControlPlane(node)) return { actions: [] };
  const { value: record, unknown } = cluster.virtualAddress;
  if (unknown)
    return {
      actions: [],
      warnings: [`${name} cannot be read with admin.conf, so the other nodes may differ: ${unknown}`],
    };

  const { nodeName } = cluster;
  const data = virtualAddressData(group, nodeName, ownPeers);
  const isGroupNew = !record || !isDeepStrictEqual(data, virtualAddressData(record, nodeName, ownPeers));
  if (!isGroupNew && isDeepStrictEqual(record.holders.get(nodeName), ownPeers)) return { actions: [] };
  const others = otherHolders(inspection);
  return {
    actions: [{ summary: `record this node's part in ${name}`, apply: ({ api }) => api.patchVirtualAddress(data) }],
    notes:
      isGroupNew && others.length > 0
        ? [
            `After this, run kubemoor adopt node on ${others.join(", ")} too.${record?.address && group.address ? " Until then, two nodes may hold the virtual address." : ""}`,
          ]
        : [],
  };
}

function otherHolders({ cluster }: Inspection): string[] {
  const ready = cluster?.members.filter(({ state }) => state === "ready") ?? [];
  return ready.map(({ name }) => name).filter((name) => name !== cluster?.nodeName);
}
