// Works out which service proxy a node runs, and with what settings, as far as its DaemonSet and ConfigMap tell.
import { basename } from "node:path";
import { parse } from "yaml";
import { labelOf } from "../../api/objects.js";
import { splitList } from "../../base/address.js";
import { FAMILIES, familiesOf, type Family } from "../../base/subnet.js";
import { fieldBehind } from "../settings/kube-proxy-fields.js";
import type { OwnNode } from "../watch/node.js";
import { type DaemonSetObject, matchesAll, type NodeSelectorRequirement, type Snapshot } from "./snapshot/snapshot.js";
import type { ProxyKind, ServiceFinding } from "./types.js";

/** kube-proxy still honours these flags when it is given --config. */
const HONOURED_WITH_CONFIG = /^(config|hostname-override|master|cleanup|init-only|write-config-to|v|vmodule|log.*)$/;
/** The chart's pods have their copy of kube-proxy's config file in this annotation. */
const CHART_CONFIG = "kubemoor.io/kube-proxy-config";

export interface InstalledProxy {
  readonly kind: ProxyKind;
  readonly because: string;
  /** No DaemonSet, flag or running proxy showed which kind it is. */
  readonly isAssumed: boolean;
  /** In these IP families, the proxy can tell a pod from an outside client. */
  readonly detectsPodsIn: readonly Family[];
  /** The default is true. */
  readonly servesExternalIps?: boolean | undefined;
  readonly findings: readonly ServiceFinding[];
}

export function isServiceProxy(daemonSet: DaemonSetObject): boolean {
  return commandOf(daemonSet) !== undefined;
}

export function configMapNames({ spec }: DaemonSetObject): string[] {
  return spec?.template?.spec?.volumes?.flatMap(({ configMap }) => configMap?.name ?? []) ?? [];
}

/** Returns a function of the node, since during a migration some nodes run one proxy and some the other. */
export function installedProxies({ daemonSets, configMaps }: Snapshot): (node: OwnNode) => InstalledProxy {
  const all = daemonSets
    .map((daemonSet) => ({ daemonSet, proxy: describe(daemonSet, configMaps) }))
    // Where both run, kubemoor's rules come first.
    .toSorted((a, b) => Number(b.proxy.kind === "kubemoor") - Number(a.proxy.kind === "kubemoor"));
  const assumed: InstalledProxy = {
    kind: "kubemoor",
    because: "assumed: no kube-proxy DaemonSet was seen for that node; give --proxy if that is wrong",
    isAssumed: true,
    detectsPodsIn: FAMILIES,
    findings: [],
  };
  return (node) => all.find(({ daemonSet }) => runsOn(daemonSet, node))?.proxy ?? assumed;
}

function describe(daemonSet: DaemonSetObject, configMaps: Snapshot["configMaps"]): InstalledProxy {
  const { kind = "kubemoor", flags = new Map<string, string>() } = commandOf(daemonSet) ?? {};
  const path = flags.get("config");
  const source = configMaps.find(
    ({ metadata, data }) => configMapNames(daemonSet).includes(metadata.name ?? "") && data?.[basename(path ?? "")],
  );
  const text = source?.data?.[basename(path ?? "")] ?? daemonSet.spec?.template?.metadata?.annotations?.[CHART_CONFIG];
  const file = text === undefined ? undefined : parseConfig(text);
  const inFile = (flag: string): unknown =>
    fieldBehind(flag, file?.mode)
      ?.split(".")
      .reduce<unknown>((value, step) => (Object(value) as Record<string, unknown>)[step], file);
  const discarded =
    kind === "kube-proxy" && path ? [...flags.keys()].filter((flag) => !HONOURED_WITH_CONFIG.test(flag)) : [];
  const effective = (flag: string): unknown => (discarded.includes(flag) ? undefined : flags.get(flag)) ?? inFile(flag);
  const name = `DaemonSet ${daemonSet.metadata.namespace}/${daemonSet.metadata.name}`;
  return {
    kind,
    because: `${name} selects that node`,
    isAssumed: false,
    detectsPodsIn:
      (path && !file) || (effective("detect-local-mode") || "ClusterCIDR") !== "ClusterCIDR"
        ? FAMILIES
        : familiesOf(splitList(String(effective("cluster-cidr") ?? ""))),
    servesExternalIps: !/^false$|AllowServiceExternalIPs=false/.test(
      String(effective("external-ips") ?? effective("feature-gates")),
    ),
    findings: discarded.map((flag) => {
      const [field, value] = [fieldBehind(flag, file?.mode), inFile(flag)];
      const instead =
        file && field ? `, where ${field} is ${value === undefined ? "not set" : JSON.stringify(value)}` : "";
      return {
        id: "flag-discarded",
        message: `kube-proxy silently discards --${flag}${flags.get(flag) ? `=${flags.get(flag)}` : ""} in ${name}: it takes everything from --config${instead}.`,
        remedy: `Set ${field ?? "it"} in ${source ? `ConfigMap ${source.metadata.namespace}/${source.metadata.name}` : path}, and restart kube-proxy.`,
      };
    }),
  };
}

function parseConfig(text: string): Record<string, unknown> | undefined {
  try {
    return Object(parse(text, { logLevel: "error" })) as Record<string, unknown>;
  } catch {
    // The proxy cannot have started with it either.
    return undefined;
  }
}

/** The command may be inside `sh -c`, so it is read as words. */
function commandOf({ metadata, spec }: DaemonSetObject): { kind: ProxyKind; flags: Map<string, string> } | undefined {
  for (const { command = [], args = [] } of spec?.template?.spec?.containers ?? []) {
    // With no command the image's own runs, and only the DaemonSet's name says what that is.
    const line = [
      ...(command.length > 0 ? command : [metadata.name?.replace(/^kubemoor-.*/, "kubemoor")]),
      ...args,
    ].join(" ");
    const [, program, rest = ""] = /(?:^|[\s/])(kube-proxy|kubemoor proxy)(\s.*|$)/s.exec(line) ?? [];
    if (!program) continue;
    const flags = Array.from(
      rest.matchAll(/\s--?([\w-]+)(?:(?:=|\s+(?![-\\\s]))(\S*))?/g),
      ([, flag = "", value = ""]) => [flag, value.replace(/^(["'])(.*)\1$/, "$2")] as const,
    );
    return { kind: program === "kube-proxy" ? program : "kubemoor", flags: new Map(flags) };
  }
  return undefined;
}

function runsOn({ spec }: DaemonSetObject, { name, labels }: OwnNode): boolean {
  const { nodeSelector = {}, affinity } = spec?.template?.spec ?? {};
  const terms = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms;
  // A Node that is known only from an endpoint has no labels to go by, and every proxy's DaemonSet asks for Linux.
  const known = { "kubernetes.io/os": "linux", ...labels };
  const fits = terms?.some(
    ({ matchExpressions = [], matchFields = [] }) =>
      matchExpressions.every((each) => meets(labelOf(known, each.key), each)) &&
      matchFields.every((each) => meets(name, each)),
  );
  return matchesAll(known, nodeSelector) && (fits ?? true);
}

function meets(value: string | undefined, { operator, values = [] }: NodeSelectorRequirement): boolean {
  const isListed = value !== undefined && values.includes(value);
  const results: Record<string, boolean> = {
    In: isListed,
    NotIn: !isListed,
    Exists: value !== undefined,
    DoesNotExist: value === undefined,
    Gt: Number(value) > Number(values[0]),
    Lt: Number(value) < Number(values[0]),
  };
  return results[operator] === true;
}
