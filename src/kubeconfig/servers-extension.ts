import * as z from "zod";
import { type Endpoint, formatEndpoint, parseServer, splitList } from "../base/address.js";
import { ConfigError } from "../base/errors.js";

export const SERVERS_EXTENSION = "kubemoor.io/servers";
const VERSION = 1;

const servers = z.union([z.array(z.string()), z.string().transform((one) => [one])]);
const extension = z.union([
  servers,
  z.strictObject({ version: z.literal(VERSION).optional(), servers }).transform((whole) => whole.servers),
]);

/** Reads the extension in the form that we write, or as the bare list that people type. */
export function readServersExtension(value: unknown): Endpoint[] {
  const parsed = extension.safeParse(value);
  if (!parsed.success) {
    throw new ConfigError(
      `${SERVERS_EXTENSION} must be a list of addresses, or { version: ${VERSION}, servers: [...] }`,
    );
  }
  return parsed.data.flatMap(splitList).map((server) => parseServer(server));
}

export function serversExtension(seeds: readonly Endpoint[]): object {
  return { version: VERSION, servers: seeds.map(formatEndpoint) };
}
