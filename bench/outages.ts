// Measures how long a reading `kubectl proxy` is without the API through one fault.
import type { Apiserver, Fault } from "../lab/cluster/apiserver.js";
import type { ClientGo } from "../lab/peers/client-go.js";
import { sleep } from "../lab/wait.js";
import { median, spread } from "./report.js";

/** This outlasts client-go's own 45 s ping timeout, so that a proxy which never helps shows as such. */
export const GIVE_UP_MS = 50_000;
/** This is the longest that any proxy leaves between two checks of a replica in use. */
const CHECK_CYCLE_MS = 4600;

export type Outages = Map<string, number[]>;

interface Readers {
  /** The replica that every contender's client is connected to. */
  readonly victim: Apiserver;
  readonly contenders: readonly { readonly name: string; readonly client: ClientGo }[];
  stop(): Promise<void>;
}

/** Adds each contender's longest outage through one fault, in seconds, to `outages`. */
export async function measureOutages(
  { victim, contenders, stop }: Readers,
  fault: Fault,
  outages: Outages,
): Promise<void> {
  const readers = contenders.map(({ name, client }) => ({ name, reader: client.startReading() }));
  await untilRandomMoment();
  const repair = await victim.inflict(fault);
  await Promise.all(
    readers.map(async ({ name, reader }) => {
      await reader.recovers(GIVE_UP_MS);
      outages.set(name, [...(outages.get(name) ?? []), reader.stop() / 1000]);
    }),
  );
  await stop();
  await repair();
}

/** A random delay lets a fault fall anywhere in each proxy's cycle of checks. */
export function untilRandomMoment(): Promise<void> {
  return sleep(500 + Math.random() * CHECK_CYCLE_MS);
}

export function outageCell(seconds: readonly number[] = []): string {
  return median(seconds) >= GIVE_UP_MS / 1000 ? `over ${GIVE_UP_MS / 1000}` : spread(seconds, 1);
}
