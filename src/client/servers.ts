import { MAX_REPLICAS } from "../apiservers/discovery/membership.js";
import { type Endpoint, parseServer, splitList } from "../base/address.js";
import { ConfigError } from "../base/errors.js";
import type { ConnectOptions } from "./types.js";

export function parseServers(servers: ConnectOptions["servers"]): Endpoint[] {
  const all = [servers ?? []].flat().flatMap(splitList);
  if (all.length > MAX_REPLICAS) throw new ConfigError(`${all.length} servers are over the limit of ${MAX_REPLICAS}`);
  return all.map((server) => parseServer(server));
}
