// The steps of `kubemoor explain`: take a snapshot, evaluate it for one node, and on that node compare with the kernel.
import { hostname } from "node:os";
import { hasStatusCode } from "../../api/errors.js";
import { type Endpoint, isOnThisMachine } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { MissingFileError } from "../../base/files.js";
import { listSome } from "../../base/text.js";
import { foregroundClock, SECOND, sleep } from "../../base/time/clock.js";
import { YamlFile } from "../../base/yaml/file.js";
import { statusIfRunning, StuckError } from "../../daemon/admin-client.js";
import { existingTables } from "../../kernel/nftables/client.js";
import { proxyTable } from "../../kernel/nftables/tables.js";
import type { Session } from "../../kube/session.js";
import { PROXY_STATUS, type ProxyStatus } from "../status.js";
import { readNode } from "../watch/node.js";
import { evaluate, type Evaluation, type ExplainRequest, nodesOf } from "./evaluate.js";
import { findingsOnNode, type ThisMachine } from "./findings/on-node.js";
import { checkKernel } from "./kernel-check.js";
import { rulesFor } from "./rules.js";
import { snapshotOfCluster } from "./snapshot/from-cluster.js";
import { snapshotOfFiles } from "./snapshot/from-files.js";
import { snapshotFromProxy } from "./snapshot/from-proxy.js";
import { parseServiceQuery, type ServiceQuery } from "./snapshot/service-query.js";
import type { Snapshot } from "./snapshot/snapshot.js";
import type { Explanation, KernelCheck, ProxyKind } from "./types.js";

/** The kernel may be a moment behind the API, so a difference counts only if it is still there after this delay. */
const RECHECK_DELAY_MS = SECOND;
/** Parsing YAML takes about a second for each megabyte. */
const MAX_DUMP_MIB = 16;
const MAX_NODES_NAMED = 5;

export interface ExplainOptions {
  readonly namespace?: string;
  readonly node?: string;
  readonly allNodes?: boolean;
  readonly rules?: boolean;
  readonly proxy?: ProxyKind;
}

/** With no `query`, the files must hold exactly one Service. */
export async function explainFromFiles(
  paths: readonly string[],
  query: ServiceQuery | undefined,
  options: ExplainOptions,
): Promise<Explanation> {
  const files = await Promise.all(paths.map((path) => YamlFile.readEach(path, MAX_DUMP_MIB)));
  const snapshot = snapshotOfFiles(files.flat(), query, options.namespace);
  const evaluation = evaluate(snapshot, requestOf(snapshot, query, options, {}));
  return explanationOf(evaluation, options, notChecked("the objects came from files, not from a cluster"));
}

/** ClusterAccess holds the ways in which a command may reach the objects. */
export interface ClusterAccess {
  withSession<T>(work: (session: Session) => Promise<T>): Promise<T>;
  /** A proxy on this machine would serve /status here. */
  readonly proxyAdmin: Endpoint | undefined;
  /** The user has named no kubeconfig, so the proxy's credentials may stand in for ones that are missing or too weak. */
  readonly mayAskProxy: boolean;
  onAskingProxy(): void;
}

export async function explainFromCluster(
  service: string,
  options: ExplainOptions,
  access: ClusterAccess,
): Promise<Explanation> {
  const { proxyAdmin } = access;
  const query = parseServiceQuery(service);
  const proxy = await statusIfRunning(PROXY_STATUS, proxyAdmin).catch((error: unknown) => {
    // A stuck proxy is a likely reason to run explain, and the kernel check shows what it has left unwritten.
    if (error instanceof StuckError) return undefined;
    throw error;
  });
  const explainWith = async (takeSnapshot: () => Promise<Snapshot>): Promise<Explanation> => {
    const attempt = async (): Promise<Explanation> => {
      const snapshot = await takeSnapshot();
      const here = { nodeName: ownNodeName(snapshot, proxy), proxy };
      const evaluation = evaluate(snapshot, requestOf(snapshot, query, options, here));
      const why = await whyNoKernelCheck(evaluation, snapshot, here);
      const explanation = explanationOf(
        evaluation,
        options,
        why ? notChecked(why) : await checkKernel(evaluation.frontends),
      );
      return {
        ...explanation,
        findings: [...(await findingsOnNode(evaluation, snapshot, here)), ...explanation.findings],
      };
    };
    const first = await attempt();
    return first.kernel.state === "differs" ? sleep(foregroundClock, RECHECK_DELAY_MS).then(attempt) : first;
  };
  try {
    return await access.withSession(({ api, namespace }) =>
      explainWith(() => snapshotOfCluster(api, query, options.namespace ?? namespace)),
    );
  } catch (error) {
    if (!(proxy && proxyAdmin && access.mayAskProxy && lacksCredentials(error))) throw error;
    access.onAskingProxy();
    return explainWith(() => snapshotFromProxy(proxyAdmin, service, options.namespace ?? "default"));
  }
}

function lacksCredentials(error: unknown): boolean {
  return (
    error instanceof MissingFileError || hasStatusCode(error, 401, 403) || hasStatusCode((error as Error).cause, 403)
  );
}

function explanationOf(
  { explanation, frontends, proxy }: Evaluation,
  options: ExplainOptions,
  kernel: KernelCheck,
): Explanation {
  if (!options.rules) return { ...explanation, kernel };
  if (proxy.kind === "kube-proxy")
    throw new ConfigError(
      `--rules shows kubemoor's rules, but Node ${explanation.node.name} runs kube-proxy; add --proxy kubemoor to see what they would be`,
    );
  return { ...explanation, kernel, rules: rulesFor(frontends) };
}

async function whyNoKernelCheck(
  { explanation: { node, findings }, frontends: [frontend], proxy }: Evaluation,
  { forbidden }: Snapshot,
  here: ThisMachine,
): Promise<string | undefined> {
  if (node.name !== here.nodeName) return `this machine is not Node ${node.name}; run explain there, as root`;
  if (proxy.kind === "kube-proxy") return `${node.name} runs kube-proxy, whose rules explain does not read`;
  if (!frontend) return "the Service should have no rules";
  if (findings.some(({ id }) => id === "no-nodes") || forbidden.some(({ resource }) => resource === "services"))
    return "the routing depends on Nodes or Services that could not be listed";
  const table = proxyTable(frontend.family);
  const isAbsent = proxy.isAssumed && (await existingTables([table]).catch(() => [table])).length === 0;
  return isAbsent ? `there is no nftables table ${table}; if kube-proxy runs here, give --proxy kube-proxy` : undefined;
}

function ownNodeName({ nodes }: Snapshot, proxy: ProxyStatus | undefined): string | undefined {
  const all = nodes.map(readNode);
  const named = (name: string): string | undefined => all.find((node) => node.name === name)?.name;
  if (proxy && all.length === 0) return proxy.node;
  const byProxy = proxy && named(proxy.node);
  return byProxy ?? named(hostname().toLowerCase()) ?? all.find(({ ips }) => ips.some(isOnThisMachine))?.name;
}

function requestOf(
  snapshot: Snapshot,
  query: ServiceQuery | undefined,
  options: ExplainOptions,
  here: ThisMachine,
): ExplainRequest {
  const names = nodesOf(snapshot).flatMap(({ metadata }) => metadata.name ?? []);
  if (options.node !== undefined && snapshot.nodes.length > 0 && !names.includes(options.node))
    throw new Error(`there is no Node "${options.node}"; give --node one of ${listSome(names, MAX_NODES_NAMED)}`);
  const name = options.node ?? here.nodeName ?? names[0] ?? "any node";
  const byDefault = name === here.nodeName ? "this machine" : "the first node; --node chooses another";
  const running =
    here.proxy && here.nodeName === name
      ? {
          kind: "kubemoor" as const,
          because: "it runs on this machine",
          detectsPodsIn: here.proxy.detectsPodsIn,
          servesExternalIps: here.proxy.servesExternalIps,
        }
      : {};
  return {
    node: { name, chosenBecause: options.node === undefined ? byDefault : "--node" },
    proxy: options.proxy ? { kind: options.proxy, because: "--proxy" } : running,
    port: query && "port" in query ? query.port : undefined,
    allNodes: options.allNodes ?? false,
  };
}

function notChecked(why: string): KernelCheck {
  return { state: "not checked", details: [why] };
}
