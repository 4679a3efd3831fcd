// A balancer keeps what it has seen of the replicas' outages and drains in this annotation of its Node.
import * as z from "zod";
import { StoredFormat } from "../../base/stored-format.js";
import type { ObjectMeta } from "../objects.js";

export const HISTORY_ANNOTATION = "kubemoor.io/history";
/** The two limits keep the annotation to some 5 kB, since every watcher of Nodes receives it. */
export const MAX_EPISODES = 16;
const MAX_TEXT_CHARS = 200;

/** Any kubelet can write this text, and it ends up on a terminal. */
const text = z
  .string()
  .regex(/^[ -~]*$/)
  .max(MAX_TEXT_CHARS);
const episode = z.object({
  replica: text,
  address: text,
  /** The state is one that `kubemoor status` shows, or "drained". The entry for all replicas together is "unusable", with the address "all". */
  state: text,
  reason: text,
  /** Both times are by the node's own clock. `until` is null while the episode lasts. */
  since: z.iso.datetime(),
  until: z.iso.datetime().nullable(),
  /** The balancer stopped while the episode lasted, and `until` is only the time of its next start. */
  isEndUnseen: z.boolean().optional(),
  /** The node was using the replica, and moved to another. */
  left: z.boolean(),
  connectionsReset: z.int().min(0),
  /** A replica that fails again within a minute adds to the same episode. */
  times: z.int().min(1),
});
export const HISTORY_FORMAT = new StoredFormat(1, z.object({ episodes: z.array(episode).max(MAX_EPISODES) }));

export type Episode = z.output<typeof episode>;

export function storableText(any: string): string {
  return any.replace(/[^ -~]/g, "?").slice(0, MAX_TEXT_CHARS);
}

export function historyAnnotation(episodes: readonly Episode[]): Record<string, string | null> {
  return {
    [HISTORY_ANNOTATION]:
      episodes.length > 0 ? JSON.stringify(HISTORY_FORMAT.withVersion({ episodes: [...episodes] })) : null,
  };
}

/** Returns undefined if the annotation is damaged, or from a newer kubemoor. */
export function readHistory({ annotations }: ObjectMeta): Episode[] | undefined {
  const stored = annotations?.[HISTORY_ANNOTATION];
  return stored === undefined ? [] : HISTORY_FORMAT.readJson(stored).value?.episodes;
}
