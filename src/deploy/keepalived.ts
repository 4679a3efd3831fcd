// Writes a configuration and a unit for the real keepalived, which moves the virtual address between control-plane nodes.
import { networkInterfaces } from "node:os";
import type { Endpoint } from "../base/address.js";
import { ConfigError } from "../base/errors.js";
import { familyOf, inAnySubnet } from "../base/subnet.js";
import { SERVICE_UNIT } from "./units.js";

export const KEEPALIVED_UNIT = "kubemoor-keepalived.service";
export const KEEPALIVED_CONFIG_PATH = "/etc/kubemoor/keepalived.conf";
const MAX_ROUTER_ID = 255;
const [PRIORITIES, PRIORITY_STEP] = [251, 47];

export interface KeepalivedOptions {
  readonly ip: string;
  /** The default is this machine's link in the address's subnet. */
  readonly link?: string | undefined;
  readonly routerId?: number | undefined;
  /** With these, VRRP uses unicast. */
  readonly peers: readonly string[];
  readonly admin: Endpoint;
}

export function keepalivedConfig({
  ip,
  link = linkFor(ip),
  routerId = routerIdFor(ip),
  peers,
  admin,
}: KeepalivedOptions): string {
  const own = Object.values(networkInterfaces()).flatMap((addresses = []) => addresses.map(({ address }) => address));
  const others = peers.filter((peer) => !own.includes(peer));
  const request = "GET /virtual-address HTTP/1.0\\r\\n\\r\\n";
  const check = `exec 3<>/dev/tcp/${admin.host}/${admin.port} && echo -n \\"${request}\\" >&3 && grep -qx ok <&3`;
  return `# The balancer on this node needs --virtual-address for ${ip}.
global_defs {
  vrrp_version 3
  enable_script_security
  script_user nobody
}

# This asks whether the balancer runs. It needs no apiserver, so a holder whose own apiserver fails keeps the address.
vrrp_script kubemoor {
  script "/bin/bash -c '${check}'"
  interval 1
  timeout 2
  fall 2
  rise 2
  init_fail
}

vrrp_instance kubemoor {
  interface ${link}
  # Every other VRRP group on this link must have another id.
  virtual_router_id ${routerId}
  # Nodes of one priority would take over at the same instant, and the loser's ARP announcement might be the last.
  priority ${priorityOn(link, ip)}
  garp_master_delay 1
  # A node that returns does not take the address back, since each move ends every connection.
  state BACKUP
  nopreempt
  # Another node takes over after 1.8 s, which is before a client's TCP retransmissions are seconds apart.
  advert_int 0.5
${others.length > 0 ? `  unicast_peer {\n${others.map((peer) => `    ${peer}\n`).join("")}  }\n` : ""}  # With this prefix, the address never becomes the link's first, which a kubelet or a CNI would take for the node's own.
  virtual_ipaddress {
    ${ip}/${familyOf(ip) === 4 ? 32 : 128}
  }
  track_script {
    kubemoor
  }
}
`;
}

/** It has a unit of its own, so that another keepalived on the node is left alone. */
export function keepalivedService(): string {
  return `[Unit]
Description=keepalived for kubemoor's virtual address
Wants=network-online.target
After=network-online.target ${SERVICE_UNIT}
StartLimitIntervalSec=0

[Service]
ExecStart=keepalived --dont-fork --vrrp --use-file=${KEEPALIVED_CONFIG_PATH} --pid=%t/kubemoor-keepalived/main.pid --vrrp_pid=%t/kubemoor-keepalived/vrrp.pid
RuntimeDirectory=kubemoor-keepalived
KillMode=mixed
Restart=always
RestartSec=1s

[Install]
WantedBy=multi-user.target
`;
}

function linkFor(ip: string): string {
  const found = Object.entries(networkInterfaces()).find(([, addresses = []]) =>
    addresses.some(({ address, cidr }) => address !== ip && cidr && inAnySubnet(ip, [cidr])),
  );
  if (!found)
    throw new ConfigError(`no link of this machine is in the subnet of ${ip}; name the link with --interface`);
  return found[0];
}

/** Two addresses on one link seldom end alike. */
function routerIdFor(ip: string): number {
  return lastByteOf(ip) || MAX_ROUTER_ID;
}

/** Each step of priority is 2 ms of a backup's wait, so neighbouring addresses are put many steps apart. */
function priorityOn(link: string, virtualIp: string): number {
  const own = networkInterfaces()[link]?.find(({ address }) => address !== virtualIp)?.address;
  return 1 + ((PRIORITY_STEP * (own ? lastByteOf(own) : 1)) % PRIORITIES);
}

function lastByteOf(ip: string): number {
  return (familyOf(ip) === 4 ? Number(ip.split(".").at(-1)) : parseInt(ip.split(":").at(-1) || "0", 16)) % 256;
}
