// Writes a configuration and a unit for the real keepalived, which moves the virtual address between control-plane nodes.
import { KEEPALIVED_CHECKS } from "../balancer/settings.js";
import { canonicalIp, type Endpoint, splitList } from "../base/address.js";
import { ConfigError } from "../base/errors.js";
import { familyOf, inAnySubnet, isRoutable } from "../base/subnet.js";
import type { Link, LinkAddress } from "../kernel/links.js";
import { SERVICE_UNIT } from "./units.js";

export const KEEPALIVED_UNIT = "kubemoor-keepalived.service";
export const KEEPALIVED_CONFIG_PATH = "/etc/kubemoor/keepalived.conf";
const MAX_ROUTER_ID = 255;
/** A node that can serve adds one of this many weights to its priority. With a holder's weight, that stays under VRRP's 255. */
const TAKE_WEIGHTS = 31;
const TAKE_WEIGHT_STEP = 12;
/** A holder that can serve adds this, and so outranks every other node. */
const KEEP_WEIGHT = 220;
/** A balancer that answers nothing for this long is frozen. A pause of 1 s, such as a live migration's, must move nothing. */
const FROZEN_AFTER_SECONDS = 1.4;

export interface KeepalivedOptions {
  readonly ip: string;
  /** The default is this machine's link in the address's subnet. */
  readonly link?: string | undefined;
  readonly routerId?: number | undefined;
  /** With these, VRRP uses unicast. */
  readonly peers: readonly string[];
  readonly admin: Endpoint;
}

/** `links` are this machine's. */
export function keepalivedConfig(options: KeepalivedOptions, links: readonly Link[]): string {
  const { ip, link = linkFor(ip, links), routerId = routerIdFor(ip), peers, admin } = options;
  const own = links.flatMap(({ addresses }) => addresses.map((each) => each.ip));
  const others = peers.filter((peer) => !own.includes(peer));
  const source = sourceAddress({ ...options, link }, links);
  // Over IPv6, keepalived would send from a link-local address, which a peer does not accept.
  const sourceLine = source ? `  unicast_src_ip ${source}\n` : "";
  const unicast = `${sourceLine}  unicast_peer {\n${others.map((peer) => `    ${peer}\n`).join("")}  }\n`;
  return `# The balancer on this node needs --virtual-address for ${ip}.
global_defs {
  vrrp_version 3
  enable_script_security
  script_user nobody
}

# A node whose balancer is stopped or frozen gives the address up at once. This needs no apiserver.
${script("kubemoor", admin, KEEPALIVED_CHECKS.runs, 0)}

# A node that has had a healthy replica for a while outranks one that has none. Nodes of one weight would take over at the same
# instant, and the loser's ARP announcement might be the last.
${script("kubemoor_take", admin, KEEPALIVED_CHECKS.takes, takeWeightOf(source))}

# A holder that has a healthy replica outranks all others, since each move ends every connection.
${script("kubemoor_keep", admin, KEEPALIVED_CHECKS.keeps, KEEP_WEIGHT)}

vrrp_instance kubemoor {
  interface ${link}
  # Every other VRRP group on this link must have another id.
  virtual_router_id ${routerId}
  # When no node can serve, all have this priority, and the address stays where it is.
  priority 1
  garp_master_delay 1
  state BACKUP
  # Another node takes over within 2 s, which is before a client's TCP retransmissions are seconds apart.
  advert_int 0.5
${others.length > 0 ? unicast : ""}  # With this prefix, the address never becomes the link's first, which a kubelet or a CNI would take for the node's own.
  virtual_ipaddress {
    ${ip}/${familyOf(ip) === 4 ? 32 : 128}
  }
  track_script {
    kubemoor
    kubemoor_take
    kubemoor_keep
  }
}
`;
}

/** keepalived's own timeout is in whole seconds, so bash's `read` waits for the status line. */
function script(name: string, admin: Endpoint, path: string, weight: number): string {
  const send = `exec 3<>/dev/tcp/${admin.host}/${admin.port} && echo -n \\"GET ${path} HTTP/1.0\\r\\n\\r\\n\\" >&3`;
  return `vrrp_script ${name} {
  script "/bin/bash -c '${send} && read -t ${FROZEN_AFTER_SECONDS} <&3 && grep -qx ok <&3'"
  interval 1
  timeout 2
  weight ${weight}
  init_fail
}`;
}

/** kubemoor's keepalived has a unit of its own, so that another keepalived on the node is left alone. */
export function keepalivedService(): string {
  return `[Unit]
Description=keepalived for kubemoor's virtual address
Wants=network-online.target
After=network-online.target ${SERVICE_UNIT}
StartLimitIntervalSec=0

[Service]
ExecStart=keepalived --dont-fork --vrrp --use-file=${KEEPALIVED_CONFIG_PATH} --pid=%t/kubemoor-keepalived/main.pid --vrrp_pid=%t/kubemoor-keepalived/vrrp.pid
# Clients whose connections are open when the address leaves would not be told.
ExecStop=-kubemoor hook hand-over
RuntimeDirectory=kubemoor-keepalived
KillMode=mixed
Restart=always
RestartSec=1s

[Install]
WantedBy=multi-user.target
`;
}

/** Gives the address by which the other holders know this node. It prefers one that `peers` names. */
export function sourceAddress(
  { ip, peers, ...given }: Pick<KeepalivedOptions, "ip" | "link" | "peers">,
  links: readonly Link[],
): string | undefined {
  const link = given.link ?? linkFor(ip, links);
  const own = (links.find(({ name }) => name === link)?.addresses ?? []).filter(
    (each) => each.ip !== ip && familyOf(each.ip) === familyOf(ip) && isRoutable(each.ip),
  );
  return (own.find((each) => peers.includes(each.ip)) ?? own.find((each) => isBeside(ip, each)) ?? own[0])?.ip;
}

function linkFor(ip: string, links: readonly Link[]): string {
  const found = links.find(({ addresses }) => addresses.some((each) => isBeside(ip, each)));
  if (!found)
    throw new ConfigError(`no link of this machine is in the subnet of ${ip}; name the link with --interface`);
  return found.name;
}

function isBeside(ip: string, own: LinkAddress): boolean {
  return own.ip !== ip && inAnySubnet(ip, [`${own.ip}/${own.prefixLength}`]);
}

/** Two addresses on one link seldom end alike. */
export function routerIdFor(ip: string): number {
  return lastByteOf(ip) || MAX_ROUTER_ID;
}

/** Each step of priority is 2 ms of a backup's wait, so neighbouring addresses are put many steps apart. */
function takeWeightOf(own: string | undefined): number {
  return 1 + ((TAKE_WEIGHT_STEP * (own ? lastByteOf(own) : 1)) % TAKE_WEIGHTS);
}

function lastByteOf(ip: string): number {
  return (familyOf(ip) === 4 ? Number(ip.split(".").at(-1)) : parseInt(ip.split(":").at(-1) || "0", 16)) % 256;
}

/** Reads the choices in a keepalived.conf, whoever wrote it. Its peers leave out the node itself. */
export function choicesIn(config: string = ""): Pick<KeepalivedOptions, "link" | "routerId" | "peers"> {
  const directives = config.replace(/[#!].*/g, "");
  const valueOf = (pattern: RegExp): string | undefined => pattern.exec(directives)?.[1];
  return {
    link: valueOf(/^\s*interface\s+([\w.-]+)/m),
    routerId: Number(valueOf(/virtual_router_id\s+(\d+)/)) || undefined,
    peers: splitList(valueOf(/unicast_peer\s*\{([^}]*)\}/) ?? "").flatMap((word) => canonicalIp(word) ?? []),
  };
}
