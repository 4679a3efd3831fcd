// kubemoor's own API objects. Their schemas are in src/deploy/crds.ts, and only ever gain fields.
import type { Labels, ObjectMeta } from "./objects.js";

export const GROUP = "kubemoor.io";
export const API_VERSION = `${GROUP}/v1`;
export const INVENTORIES = `/apis/${API_VERSION}/nodeinventories`;

/** What an operator says about the Node of the same name. */
export interface NodeInventory {
  metadata: ObjectMeta;
  spec?: { internalIPs?: string[]; externalIPs?: string[]; zone?: string; region?: string; labels?: Labels };
}
