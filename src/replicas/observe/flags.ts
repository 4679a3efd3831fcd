// Reads a replica's flags, from /flagz and from its static pod.
import type { Labels, PodObject } from "../../api/objects.js";
import { mapReading, type Reading } from "../../api/reading.js";
import { canonicalIp } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import type { ApiClient } from "../../kube/api-client.js";
import type { DirectClient } from "./direct-client.js";
import { listIfAllowed } from "./shared-objects.js";

/** A flag's name has no dashes before it. A value may hold a password, so only `withoutSecrets` may be shown. */
export interface ReplicaFlags {
  /** /flagz has every flag, with its default. */
  readonly all: Labels | undefined;
  /** The static pod has those that were given. */
  readonly given: Labels | undefined;
}

export function listApiserverPods(api: ApiClient): Promise<Reading<PodObject[]>> {
  const listing = listIfAllowed<PodObject>(api, "/api/v1/namespaces/kube-system/pods", {
    labelSelector: "component=kube-apiserver",
  });
  return listing.catch((error: unknown) => ({ unknown: `the static pods cannot be listed: ${messageOf(error)}` }));
}

export async function readFlags(
  client: DirectClient,
  listing: Promise<Reading<readonly PodObject[]>>,
): Promise<Reading<ReplicaFlags>> {
  const [flagz, pods] = await Promise.all([
    client.read("/flagz", "get /flagz", ({ body }) => parseFlagz(body), { accept: "text/plain" }),
    listing,
  ]);
  const { value: given } = mapReading(pods, (all) => flagsOfPodAt(client.endpoint.host, all));
  if (flagz.value || given) return { value: { all: flagz.value, given } };
  const cause = flagz.status === 404 ? "/flagz is not served (the gate ComponentFlagz)" : flagz.unknown;
  return {
    unknown: `${cause}, and ${pods.unknown ?? "there is no static pod with the label component=kube-apiserver"}`,
  };
}

/** The separator is one of four, drawn at random. Lists are in brackets. */
export function parseFlagz(text: string): Labels {
  const body = text.replace(/^.*?Warning:[^\n]*/s, "");
  const separator = /^secure-port(: |[:= ])/m.exec(body)?.[1];
  if (!separator) throw new Error("its format is not known");
  const lines = body.matchAll(new RegExp(`^([a-z\\d-]+)${separator}(.*)`, "gm"));
  return Object.fromEntries(Array.from(lines, ([, name, value = ""]) => [name, value.replace(/^\[(.*)\]$/, "$1")]));
}

/** A flag that is repeated adds up, as every list among them does. */
export function parseCommandLine(words: readonly string[]): Labels {
  const flags = new Map<string, string>();
  for (const [index, word] of words.entries()) {
    const [, written, attached] = /^--([\w-]+)(?:=(.*))?$/s.exec(word) ?? [];
    if (!written) continue;
    const [name, next = "-"] = [written.replaceAll("_", "-"), words[index + 1]];
    const value = attached ?? (next.startsWith("-") ? "true" : next);
    const before = flags.get(name) ?? value;
    flags.set(name, before === value ? value : `${before},${value}`);
  }
  return Object.fromEntries(flags);
}

function flagsOfPodAt(host: string, pods: readonly PodObject[]): Labels | undefined {
  const all = pods.flatMap(({ spec: { containers }, status }) => {
    const { command = [], args = [] } = containers.find(({ name }) => name === "kube-apiserver") ?? containers[0] ?? {};
    const flags = parseCommandLine([...command, ...args]);
    const address = canonicalIp(flags["advertise-address"] ?? "") ?? status?.podIP;
    // A shell may start the apiserver, and its flags are then inside a script.
    return address === host && Object.keys(flags).length > 0 ? [flags] : [];
  });
  return all.length === 1 ? all[0] : undefined;
}
