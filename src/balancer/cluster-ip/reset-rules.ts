// The rules that reset a client of the ClusterIP. A reset must have the exact sequence number, which only the client's own
// packets reveal, so a rule answers those. A SYN from the ClusterIP makes even an idle client send one.
import { type Family, familyOf } from "../../base/subnet.js";
import { SECOND } from "../../base/time/clock.js";
import * as field from "../../kernel/nftables/ruleset/fields.js";
import { chain, type NftObject, type NftSet, set } from "../../kernel/nftables/ruleset/objects.js";
import {
  changeTcpSourcePort,
  DROP,
  goto,
  hasBit,
  inSet,
  is,
  isNot,
  NOTRACK,
  remember,
  TCP_RESET,
} from "../../kernel/nftables/ruleset/statements.js";
import { SERVICE_PORT } from "../own-address.js";

/** The rules act only on the sets' elements, and those end after this long even if the balancer is killed. */
export const RESET_TIMEOUT_MS = 60 * SECOND;
/** Conntrack is at -200, and other programs' raw chains are at -300. They all see the SYN as it will leave. */
const BEFORE_CONNTRACK = -310;
/** Here conntrack knows a packet's replica, and the packet still has the ClusterIP's address. A firewall takes the reset as related. */
const BETWEEN_CONNTRACK_AND_NAT = -140;

export interface ResetSets {
  /** The connections from these clients to these replicas are being reset. */
  readonly clients: NftSet;
  readonly replicas: NftSet;
  /** A client enters `ended` once it has shown that its connection has ended. */
  readonly ended: NftSet;
}

/** A set cannot change its type in place, so each family has its own names. */
export function resetSets(family: Family): ResetSets {
  const named = (name: string, key: NftSet["key"]): NftSet => ({
    ...set(`reset_${name}_ipv${family}`, key),
    isFilledByPackets: true,
    elementTimeoutMs: RESET_TIMEOUT_MS,
  });
  const source = [field.SOURCE[family], field.SOURCE_PORT];
  return {
    clients: named("clients", source),
    replicas: named("replicas", [field.REPLY_SOURCE[family], field.REPLY_PORT]),
    ended: named("ended", source),
  };
}

export function resetObjects(ip: string): NftObject[] {
  const family = familyOf(ip);
  const { clients, replicas, ended } = resetSets(family);
  const [isFamily, isTcp] = [is(field.IP_VERSION, `ipv${family}`), is(field.PROTOCOL, "tcp")];
  const [isSyn, isReset] = [hasBit(field.TCP_FLAGS, "syn"), hasBit(field.TCP_FLAGS, "rst")];
  const destination = [field.DESTINATION[family], field.DESTINATION_PORT];
  const noteEnded = remember(ended, RESET_TIMEOUT_MS / SECOND);
  const isFromClient = [
    isFamily,
    is(field.DESTINATION[family], ip),
    isTcp,
    is(field.DESTINATION_PORT, SERVICE_PORT),
    inSet(clients),
  ];
  // Binding port 443 would need another capability, and a program on the host may hold it. So the SYN starts from any port.
  const isOurSyn = [
    isFamily,
    is(field.SOURCE[family], ip),
    isTcp,
    isNot(field.SOURCE_PORT, SERVICE_PORT),
    inSet({ ...clients, key: destination }),
  ];
  return [
    clients,
    replicas,
    ended,
    chain("reset_syn", [
      // The client may be opening a new connection from the same port, which a SYN would spoil.
      [isFamily, inSet({ ...ended, key: destination }), DROP],
      [isTcp, changeTcpSourcePort(SERVICE_PORT), NOTRACK],
    ]),
    chain("reset_syn_output", [[...isOurSyn, goto("reset_syn")]], {
      type: "filter",
      name: "output",
      priority: BEFORE_CONNTRACK,
    }),
    chain("reset_connection", [
      [isTcp, hasBit(field.TCP_FLAGS, "ack"), TCP_RESET],
      // The old entry would lead a new connection to the same replica. The client repeats its SYN when that entry has gone.
      [isTcp, isSyn, DROP],
    ]),
    chain("reset_client", [
      // Only a client that has no such socket any more sends either of these.
      [isFamily, isTcp, isSyn, noteEnded],
      [isFamily, isTcp, isReset, noteEnded],
      // An invalid reset is the answer to our SYN. NAT skips an invalid packet, so the reset would leave by the default route.
      [isTcp, isReset, hasBit(field.CONNTRACK_STATE, "invalid"), DROP],
      [isTcp, inSet(replicas), goto("reset_connection")],
    ]),
    ...(["prerouting", "output"] as const).map((name) =>
      chain(`reset_${name}`, [[...isFromClient, goto("reset_client")]], {
        type: "filter",
        name,
        priority: BETWEEN_CONNTRACK_AND_NAT,
      }),
    ),
  ];
}
