// Reads the annotations that keep a Service's traffic near its client.
import { isLabelKey } from "../../api/labels.js";
import type { Labels } from "../../api/objects.js";
import { splitList } from "../../base/address.js";

export const KEYS_ANNOTATION = "kubemoor.io/topology-keys";
export const MIN_ANNOTATION = "kubemoor.io/topology-min-endpoints";
export const ANYWHERE = "*";
export const HOSTNAME_LABEL = "kubernetes.io/hostname";

/** The removed spec.topologyKeys field had the same limit. */
const MAX_KEYS = 16;
const MAX_MIN_ENDPOINTS = 10_000;
/** An annotation may be 256 kB, and its error is repeated in logs and Events. */
const MAX_QUOTED_CHARS = 80;
/** An annotation without our prefix may be another program's, so it is reported and not obeyed. */
const MISSPELT_KEYS = /\/t[a-z]*[-_.]?keys?$/i;

export interface Topology {
  /** The nearest key comes first. */
  readonly keys: readonly string[];
  readonly minEndpoints: number;
}

/** A Service has no other annotation of ours, so a misspelt name counts too, and can be reported. */
export function isTopologyAnnotation(name: string): boolean {
  return /^(kubemoor\b[^/]*\/|topology-?keys?$)/i.test(name);
}

/** Only `*` lets traffic go anywhere. So after a mistake the valid keys still apply, and with none no endpoint matches. */
export function readTopology(annotations: Labels = {}): { topology?: Topology; error?: string } {
  const names = Object.keys(annotations).filter(isTopologyAnnotation);
  if (names.length === 0) return {};
  const unknown = names.find((name) => name !== KEYS_ANNOTATION && name !== MIN_ANNOTATION);
  const misspelt = names.find((name) => MISSPELT_KEYS.test(name));
  const keysText = annotations[KEYS_ANNOTATION] ?? (misspelt && annotations[misspelt]) ?? "";
  // People who knew spec.topologyKeys will write a JSON or YAML list.
  const list = keysText.replace(/^\s*\[(.*)\]\s*$/s, "$1").trim();
  const words = splitList(list).map((key) => key.replace(/^(["'])(.*)\1$/, "$2"));
  // Commas alone are what a template makes of keys that it lacks.
  const given = words.length === 0 && list !== "" ? [list] : words;
  const minText = annotations[MIN_ANNOTATION];
  const minError = validateMinimum(minText, given);
  const error = unknown
    ? `there is no annotation ${unknown}; there are ${KEYS_ANNOTATION} and ${MIN_ANNOTATION}`
    : (validateKeys(given) ?? minError);
  const topology = { keys: validKeysOf(given), minEndpoints: minError ? 1 : Number(minText ?? 1) };
  return { ...(given.length > 0 && { topology }), ...(error && { error }) };
}

/** Completes "the Service is routed", for one whose annotations have a mistake. */
export function describeFallback(topology: Topology | undefined): string {
  if (!topology) return "with no topology keys";
  return topology.keys.length > 0 ? `by the keys ${topology.keys.join(", ")}` : "to no endpoint, since no key is valid";
}

function validKeysOf(given: readonly string[]): string[] {
  const end = given.indexOf(ANYWHERE);
  const labels = [...new Set((end < 0 ? given : given.slice(0, end)).filter(isLabelKey))];
  return end < 0 ? labels.slice(0, MAX_KEYS) : [...labels.slice(0, MAX_KEYS - 1), ANYWHERE];
}

/** Returns the keys that need other Nodes' labels. The hostname needs none, since an endpoint has a nodeName. */
export function labelKeys(topology: Topology | undefined): string[] {
  return topology?.keys.filter((key) => key !== ANYWHERE && key !== HOSTNAME_LABEL) ?? [];
}

function validateKeys(keys: readonly string[]): string | undefined {
  if (keys.length > MAX_KEYS) return `${KEYS_ANNOTATION} has ${keys.length} keys, over the limit of ${MAX_KEYS}`;
  const invalid = keys.find((key) => key !== ANYWHERE && !isLabelKey(key));
  if (invalid !== undefined) return `${KEYS_ANNOTATION} has ${quote(invalid)}, which is not a label's key`;
  const repeated = keys.find((key, index) => keys.indexOf(key) < index);
  if (repeated) return `${KEYS_ANNOTATION} has ${repeated} twice`;
  return keys.slice(0, -1).includes(ANYWHERE) ? `${KEYS_ANNOTATION} has keys after *, which must be last` : undefined;
}

function validateMinimum(text: string | undefined, keys: readonly string[]): string | undefined {
  if (text === undefined) return undefined;
  if (!/^\d+$/.test(text.trim()) || Number(text) < 1 || Number(text) > MAX_MIN_ENDPOINTS)
    return `${MIN_ANNOTATION} is ${quote(text)}, not a whole number from 1 to ${MAX_MIN_ENDPOINTS}`;
  return keys.length === 0 ? `${MIN_ANNOTATION} needs ${KEYS_ANNOTATION}` : undefined;
}

function quote(text: string): string {
  return JSON.stringify(text.slice(0, MAX_QUOTED_CHARS));
}
