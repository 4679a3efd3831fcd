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

export interface Topology {
  /** The nearest key comes first. */
  readonly keys: readonly string[];
  readonly minEndpoints: number;
}

/** An error in either annotation turns both off, so that half of what the owner meant is never applied. */
export function readTopology(annotations: Labels = {}): { topology?: Topology; error?: string } {
  const { [KEYS_ANNOTATION]: keysText = "", [MIN_ANNOTATION]: minText } = annotations;
  // People who knew spec.topologyKeys will write a JSON or YAML list.
  const keys = splitList(keysText.replace(/^\s*\[(.*)\]\s*$/s, "$1")).map((key) => key.replace(/^(["'])(.*)\1$/, "$2"));
  const unknown = Object.keys(annotations).find(
    (name) => name.startsWith("kubemoor.io/topology") && name !== KEYS_ANNOTATION && name !== MIN_ANNOTATION,
  );
  const error = unknown
    ? `there is no annotation ${unknown}; there are ${KEYS_ANNOTATION} and ${MIN_ANNOTATION}`
    : (validateKeys(keys) ?? validateMinimum(minText, keys));
  if (error) return { error };
  return keys.length > 0 ? { topology: { keys, minEndpoints: Number(minText ?? 1) } } : {};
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
