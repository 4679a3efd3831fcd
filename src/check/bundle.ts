// Runs `kubemoor check --bundle`, which collects what a bug report needs. It never opens a key, and copies no kubeconfig.
import { readdir } from "node:fs/promises";
import { arch, release } from "node:os";
import { join } from "node:path";
import { BALANCER_CONFIG_KIND, BALANCER_SETTINGS, type BalancerSettings } from "../balancer/settings.js";
import { BALANCER_STATUS } from "../balancer/status.js";
import type { Endpoint } from "../base/address.js";
import { describeSystemError, messageOf } from "../base/errors.js";
import { readText, writeAtomically } from "../base/files.js";
import { VERSION } from "../base/version.js";
import { toYaml } from "../base/yaml/write.js";
import { renderSettings } from "../config/render.js";
import type { ResolvedSettings } from "../config/settings.js";
import { fetchStatus } from "../daemon/admin-client.js";
import { SERVICE_UNIT, SOCKET_UNIT } from "../deploy/units.js";
import { listOwnTablesAsText } from "../kernel/firewall.js";
import { readJournal, systemctl } from "../kernel/systemd/systemctl.js";
import { PROXY_STATUS } from "../proxy/status.js";
import type { CheckReport } from "./run.js";

const BUNDLE_VERSION = 1;
const LOG_LINES = 2000;
const POD_LOGS = "/var/log/pods";
/** The kubelet names a container's folder NAMESPACE_POD_UID/CONTAINER. Anyone may call a pod kubemoor-something, so both names must be ours. */
export const OWN_LOG =
  /^[^_/]+_kubemoor-(?:proxy-\w{5}_[^/]+\/(?:proxy|sysctls|cleanup)|controller-\w+-\w{5}_[^/]+\/controller|balancer-[^/]+\/balancer)\/[^/]+\.log$/;
/** The kubelet rotates a container's log at 10 MiB, unless it is set otherwise. */
const MAX_LOG_MIB = 128;

/** Our own output has none of these. A unit's drop-in, or a credential plugin's error in the journal, may. */
const CREDENTIALS: readonly RegExp[] = [
  /-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]+-----|$)/gs,
  /\b(?:eyJ|LS0tLS1CRUdJTi)[\w.+/=-]+/g,
  /\b[a-z0-9]{6}\.[a-z0-9]{16}\b/g,
  /(?<=\b(?:Bearer|Basic) )\S+/g,
  /(?<=(?:token|password|secret|key)\\?"?[=:] ?\\?"?)[^\s"\\]+/gi,
  /(?<=:\/\/)[^\s/]+(?=@)/g,
  /(?<=^\s*(?:Environment|SetCredential\w*)=)(?:.*\\\n)*.*/gm,
];

export function redact(text: string): string {
  return CREDENTIALS.reduce((rest, pattern) => rest.replace(pattern, "REDACTED"), text);
}

interface BundleSources {
  readonly report: CheckReport;
  readonly balancer: ResolvedSettings<BalancerSettings>;
  readonly proxyAdmin: Endpoint | undefined;
}

export async function writeBundle(path: string, { report, balancer, proxyAdmin }: BundleSources): Promise<void> {
  const { adminListen } = balancer.values;
  const bundle = {
    version: BUNDLE_VERSION,
    collectedAt: new Date().toISOString(),
    host: { kubemoor: VERSION, node: process.version, linux: release(), arch: arch() },
    checks: report.checks,
    balancerStatus: await orCause(adminListen && fetchStatus(BALANCER_STATUS, adminListen)),
    proxyStatus: await orCause(proxyAdmin && fetchStatus(PROXY_STATUS, proxyAdmin)),
    balancerSettings: renderSettings(BALANCER_SETTINGS, BALANCER_CONFIG_KIND, balancer),
    units: await orCause(systemctl("cat", SOCKET_UNIT, SERVICE_UNIT)),
    rules: await orCause(listOwnTablesAsText().then(withoutClients)),
    balancerLog: await orCause(readJournal(SERVICE_UNIT, LOG_LINES, "short-iso")),
    podLogs: await orCause(readPodLogs()),
  };
  const redacted = JSON.stringify(bundle, (_, value: unknown) => (typeof value === "string" ? redact(value) : value));
  const text = toYaml(JSON.parse(redacted));
  await writeAtomically(path, text, { mode: 0o600 }).catch((error: unknown) => {
    throw new Error(`cannot write ${path}: ${describeSystemError(error)}`);
  });
}

/** Only the sets that packets fill hold clients' addresses. */
function withoutClients(tables: string): string {
  return tables.replace(/^(\t\tflags .*dynamic[^{}]*elements = )\{[^}]*\}/gm, "$1{ REDACTED }");
}

/** A node that needs a bug report is one on which parts fail. */
async function orCause<T>(reading: Promise<T> | undefined): Promise<T | string> {
  return (
    reading?.catch((error: unknown) => `not collected: ${messageOf(error)}`) ?? "not collected: the admin port is off"
  );
}

async function readPodLogs(): Promise<Record<string, string>> {
  const logs: Record<string, string> = {};
  for (const pod of (await readdir(POD_LOGS)).filter((name) => name.includes("_kubemoor-"))) {
    const files = (await readdir(join(POD_LOGS, pod), { recursive: true })).map((name) => join(pod, name));
    for (const path of files.filter((name) => OWN_LOG.test(name)).map((name) => join(POD_LOGS, name)))
      logs[path] = (await orCause(readText(path, MAX_LOG_MIB))).split("\n").slice(-LOG_LINES).join("\n");
  }
  return logs;
}
