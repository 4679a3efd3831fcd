import { lookup } from "node:dns/promises";
import { storedIp } from "./subnet.js";

/** A name that does not resolve has no address. */
export async function addressesOf(name: string): Promise<string[]> {
  const records = await lookup(name, { all: true }).catch(() => []);
  return records.flatMap(({ address }) => storedIp(address) ?? []);
}
