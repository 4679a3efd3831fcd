// A control-plane node keeps the state of its maintenance in this annotation of its APIServerReplica.
import * as z from "zod";
import { StoredFormat } from "../../base/stored-format.js";
import { FORGOTTEN_ANNOTATION } from "../kubemoor.js";
import type { ObjectMeta } from "../objects.js";

export const MAINTENANCE_ANNOTATION = "kubemoor.io/maintenance";

const fields = z.object({
  /** The Node's name is also the name of the Lease's holder. */
  node: z.string().regex(/^[!-~]{1,300}$/),
  /** The time is by the node's own clock. */
  since: z.iso.datetime(),
  /**
   * In `leaving`, its clients are being moved. `held` lasts until `maintain --end`, `command` until that command has ended, and
   * `shutdown` until the replica is ready after the next boot.
   */
  stage: z.enum(["leaving", "held", "command", "shutdown"]),
  /** Somebody had drained the replica before, so it stays drained afterwards. */
  wasDrained: z.boolean(),
});
const FORMAT = new StoredFormat(1, fields);

export type Maintenance = z.output<typeof fields>;

/** Gives the merge patch that drains the replica for this maintenance. */
export function maintenancePatch(maintenance: Maintenance): object {
  // A node may have the address of one that was forgotten.
  const annotations = {
    [MAINTENANCE_ANNOTATION]: JSON.stringify(FORMAT.withVersion(maintenance)),
    [FORGOTTEN_ANNOTATION]: null,
  };
  return { metadata: { annotations }, spec: { drained: true } };
}

/** One that cannot be read counts as none, so its drain looks like an operator's, which only an operator ends. */
export function readMaintenance({ annotations }: ObjectMeta): Maintenance | undefined {
  return FORMAT.readJson(annotations?.[MAINTENANCE_ANNOTATION] ?? "").value;
}
