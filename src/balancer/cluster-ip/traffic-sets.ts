// Has the kernel note when each replica was last sent a request through the ClusterIP, and when it last answered. A set has no
// place for a time, so an element's expiry stands for it.
import type { Endpoint } from "../../base/address.js";
import { type Family, familyOf } from "../../base/subnet.js";
import { SECOND } from "../../base/time/clock.js";
import type { Packed } from "../../kernel/nftables/ruleset/data-types.js";
import * as field from "../../kernel/nftables/ruleset/fields.js";
import { chain, type NftObject, type NftSet, set } from "../../kernel/nftables/ruleset/objects.js";
import { exceeds, goto, inSet, is, isNot, remember, type Statement } from "../../kernel/nftables/ruleset/statements.js";
import { MAX_ACKNOWLEDGEMENT_BYTES, TWO_WINDOW_UPDATES_BYTES } from "../http2-sizes.js";
import { SERVICE_PORT } from "../own-address.js";

/** The kernel's clock is too coarse to order a request and its answer, so the size of the timeout says which came last. */
const [ANSWER_TIMEOUT_S, REQUEST_TIMEOUT_S] = [60, 120];
/** Priority 50 comes after firewalls at their usual 0. A request has been translated by then, and an answer not yet. */
const AFTER_FILTERS = 50;
/** Headers take this many bytes of a packet's IP length, with the TCP timestamps that Linux sends by default. */
const HEADER_BYTES: Readonly<Record<Family, number>> = { 4: 52, 6: 32 };

/** A set cannot change its type in place, so each family has its own names. */
export function trafficSets(family: Family): Readonly<Record<"lastPacket" | "lastRequest" | "lastAnswer", NftSet>> {
  const named = (name: string): NftSet => ({
    ...set(`${name}_ipv${family}`, [field.SOURCE[family], field.SOURCE_PORT]),
    isFilledByPackets: true,
  });
  return { lastPacket: named("last_packet"), lastRequest: named("last_request"), lastAnswer: named("last_answer") };
}

export function trafficKey({ host, port }: Endpoint): Packed {
  return field.SOURCE[familyOf(host)].type.pack(host) + field.SOURCE_PORT.type.pack(port);
}

/** `expiresInMs` is from `lastPacket` or `lastRequest`. The result is undefined if the last packet was an answer. */
export function msSinceRequest(expiresInMs: number = 0): number | undefined {
  return expiresInMs > ANSWER_TIMEOUT_S * SECOND ? REQUEST_TIMEOUT_S * SECOND - expiresInMs : undefined;
}

/** `expiresInMs` is from `lastAnswer`. */
export function msSinceAnswer(expiresInMs: number = -Infinity): number {
  return ANSWER_TIMEOUT_S * SECOND - expiresInMs;
}

/** Returns the sets and rules that record the ClusterIP's traffic. The rules give no verdict, and change no packet. */
export function trafficObjects(ip: string): NftObject[] {
  const family = familyOf(ip);
  const { lastPacket, lastRequest, lastAnswer } = trafficSets(family);
  const [isFamily, length] = [is(field.IP_VERSION, `ipv${family}`), field.IP_LENGTH[family]];
  const [isRequest, isAnswer] = [is(field.CONNTRACK_DIRECTION, "original"), is(field.CONNTRACK_DIRECTION, "reply")];
  const hasPayload = [
    is(field.ORIGINAL_DESTINATION[family], ip),
    is(field.PROTOCOL, "tcp"),
    is(field.ORIGINAL_PORT, SERVICE_PORT),
    isFamily,
    exceeds(length, HEADER_BYTES[family] + MAX_ACKNOWLEDGEMENT_BYTES),
    isNot(length, HEADER_BYTES[family] + TWO_WINDOW_UPDATES_BYTES),
  ];
  const rememberRequest = (into: NftSet): Statement =>
    remember({ ...into, key: [field.DESTINATION[family], field.DESTINATION_PORT] }, REQUEST_TIMEOUT_S);
  return [
    lastPacket,
    lastRequest,
    lastAnswer,
    chain("traffic", [
      [isRequest, isFamily, rememberRequest(lastPacket)],
      [isRequest, isFamily, rememberRequest(lastRequest)],
      [isAnswer, isFamily, remember(lastAnswer, ANSWER_TIMEOUT_S)],
      // Only a request creates this element. nft cannot restore a saved one whose expiry exceeds its first timeout.
      [isAnswer, isFamily, inSet(lastPacket), remember(lastPacket, ANSWER_TIMEOUT_S)],
    ]),
    ...(["prerouting", "output"] as const).map((name) =>
      chain(`traffic_${name}`, [[...hasPayload, goto("traffic")]], { type: "filter", name, priority: AFTER_FILTERS }),
    ),
  ];
}
