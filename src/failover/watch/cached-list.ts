// A daemon's first list comes from an apiserver's watch cache, as kube-proxy's does, so a fleet that restarts costs etcd nothing.
import { pipeline, type Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import type { KubernetesObject, List } from "../../api/calls.js";
import { UnavailableError } from "../../api/errors.js";
import { isProtobuf, ProtobufListParser } from "../../api/protobuf/envelope.js";
import { withQuery } from "../../api/request-path.js";
import type { Replica } from "../../apiservers/health/replica.js";
import { messageOf } from "../../base/errors.js";
import { SECOND, sleep, Timer } from "../../base/time/clock.js";
import { formatDuration } from "../../base/time/duration.js";
import { type ApiResponse, type Call, type CallLimits, describeCall } from "../call.js";
import type { FailoverClient } from "../client.js";
import { listHeaders, type ListSettings } from "../list.js";
import { succeed } from "../retry.js";
import { ListParser } from "./list-parser.js";

/** A probe tells within 2.5 s whether a replica reaches etcd, and a replica that has just started may wait as long for one. */
const PROBE_WAIT_MS = 5 * SECOND;
/** The first probe left with the list, so it is usually a few milliseconds behind at most. */
const PROBE_POLL_MS = 10;
/** Each piece that is inflated costs a turn of the thread pool, and the default of 16 kB would make thousands. */
const INFLATED_BYTES = 256 * 1024;

type CachedListLimits<T> = CallLimits & ListSettings<T>;

/** Resolves to undefined if no replica is known to reach etcd, since a cache may then be arbitrarily old. */
export async function listFromCache<T>(
  client: FailoverClient,
  path: string,
  limits: CachedListLimits<T>,
): Promise<List<T> | undefined> {
  const call: Call = {
    method: "GET",
    path: withQuery(path, { resourceVersion: "0" }),
    headers: listHeaders({ ...limits, isCostly: true }),
    kind: "stream",
    size: "collection",
    isCostly: true,
  };
  const answer = await succeed(client, call, limits);
  const { replica, response } = answer;
  const abort = (): void => void response.destroy();
  response.on("error", () => {});
  limits.signal?.addEventListener("abort", abort);
  const release = replica.hold();
  try {
    if (await reachesEtcd(client, replica, limits.signal)) return await readItems(client, call, answer, limits);
    if (!client.replicas().some(hasPassedProbe)) return undefined;
    throw new UnavailableError(`${describeCall(call)} was answered by ${replica.address}, which is ${replica.state}`);
  } finally {
    release();
    limits.signal?.removeEventListener("abort", abort);
    abort();
  }
}

/** A suspicion does not count, since every replica is slow while a fleet restarts. */
function hasPassedProbe({ health }: Replica): boolean {
  return health.established.state === "healthy";
}

async function reachesEtcd(client: FailoverClient, replica: Replica, signal: CallLimits["signal"]): Promise<boolean> {
  const deadline = client.clock.now() + PROBE_WAIT_MS;
  const isWorthWaiting = (): boolean =>
    replica.health.established.state === "unchecked" || !client.replicas().some(hasPassedProbe);
  while (!hasPassedProbe(replica) && isWorthWaiting() && client.clock.now() < deadline)
    await sleep(client.clock, PROBE_POLL_MS, signal);
  return hasPassedProbe(replica);
}

async function readItems<T>(
  { clock }: FailoverClient,
  call: Call,
  { replica, response }: ApiResponse,
  { keep, protobuf, signal, timeoutMs }: CachedListLimits<T>,
): Promise<List<T>> {
  const [silence, items] = [new Timer(clock), [] as T[]];
  // The loop below meets any error of the pipeline.
  const isCompressed = response.headers["content-encoding"] === "gzip";
  const body: Readable = isCompressed
    ? pipeline(response, createGunzip({ chunkSize: INFLATED_BYTES }), () => {})
    : response;
  const parser = protobuf && isProtobuf(response.headers) ? new ProtobufListParser(protobuf) : new ListParser();
  const giveUp = (): void => void response.destroy(new Error(`it was silent for ${formatDuration(timeoutMs)}`));
  try {
    silence.set(timeoutMs, giveUp);
    for await (const chunk of body as AsyncIterable<Buffer>) {
      silence.set(timeoutMs, giveUp);
      replica.timesHeard++;
      for (const item of parser.push(chunk)) items.push(keep ? keep(item as never) : (item as T));
    }
    return { items, resourceVersion: (parser.end() as KubernetesObject).metadata?.resourceVersion ?? "" };
  } catch (error) {
    signal?.throwIfAborted();
    throw new UnavailableError(`${describeCall(call)} was cut short by ${replica.address}: ${messageOf(error)}`);
  } finally {
    silence.clear();
  }
}
