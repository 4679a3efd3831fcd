import { listSome } from "../../../base/text.js";
import type { RoutingContext } from "../../routing/backends.js";
import type { Frontend } from "../../routing/frontends.js";
import type { Service } from "../../watch/service.js";
import type { InstalledProxy } from "../installed-proxy.js";
import type { Snapshot } from "../snapshot/snapshot.js";
import type { ServiceFinding } from "../types.js";

const MAX_NAMED = 3;

/** Every finding is derived from these inputs. */
export interface FindingInputs {
  readonly snapshot: Snapshot;
  /** The Service keeps its topology annotations here, even if the node's proxy ignores them. */
  readonly service: Service;
  readonly frontends: readonly Frontend[];
  readonly context: RoutingContext;
  readonly proxy: InstalledProxy;
  /** Each entry says why the proxy skips a part of the Service. */
  readonly skipped: readonly string[];
}

export const finding = (id: string, message: string, remedy: string): ServiceFinding => ({ id, message, remedy });

export const listNames = (names: readonly string[]): string => listSome(names, MAX_NAMED);
