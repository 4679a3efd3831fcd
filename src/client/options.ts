// The options that the library's own functions take. Those of the API's verbs are in api/call-options.ts.
import { validateHeaderValue } from "node:http";
import { type OptionNames, REQUEST_OPTIONS, SELECTOR_OPTIONS } from "../api/call-options.js";
import { type CallDefaults, checkedTimeout, DEFAULT_TIMEOUT_MS } from "../kube/api-client.js";
import type { CacheOptions, ConnectOptions, CrdWaitOptions, LeadOptions, WatchOptions } from "./types.js";

/** The default User-Agent starts with the same name. */
const DEFAULT_FIELD_MANAGER = "kubemoor";

export const FAILOVER_OPTIONS = { servers: true, discover: true, log: true } as const;
export const CONNECT_OPTIONS: OptionNames<ConnectOptions> = {
  ...FAILOVER_OPTIONS,
  kubeconfig: true,
  context: true,
  timeoutMs: true,
  userAgent: true,
  fieldManager: true,
  fieldValidation: true,
  onWarning: true,
};
export const WATCH_OPTIONS: OptionNames<WatchOptions> = {
  ...REQUEST_OPTIONS,
  ...SELECTOR_OPTIONS,
  pageSize: true,
  stallTimeoutMs: true,
  onRelist: true,
};
export const CACHE_OPTIONS: OptionNames<CacheOptions<never>> = { ...WATCH_OPTIONS, onChange: true, indexes: true };
export const LEAD_OPTIONS: OptionNames<LeadOptions> = {
  namespace: true,
  name: true,
  identity: true,
  leaseMs: true,
  signal: true,
};
export const CRD_WAIT_OPTIONS: OptionNames<CrdWaitOptions> = { signal: true, timeoutMs: true };

export function callDefaultsOf(options: ConnectOptions): CallDefaults & { readonly timeoutMs: number } {
  const { timeoutMs = DEFAULT_TIMEOUT_MS, userAgent, fieldValidation = "Strict" } = options;
  // The server does the same, but not for an apply.
  const fieldManager = options.fieldManager ?? (userAgent?.split("/")[0] || DEFAULT_FIELD_MANAGER);
  if (userAgent !== undefined) validateHeaderValue("User-Agent", userAgent);
  const headers = userAgent === undefined ? undefined : { "user-agent": userAgent };
  return { timeoutMs: checkedTimeout("timeoutMs", timeoutMs), headers, fieldManager, fieldValidation };
}
