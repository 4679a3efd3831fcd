import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { isOnThisMachine } from "../base/address.js";
import { ConfigError } from "../base/errors.js";
import { SECOND } from "../base/time/clock.js";
import { YamlFile } from "../base/yaml-file.js";
import { statusIfRunning, StuckError } from "../daemon/admin-client.js";
import { hasTable, proxyTable } from "../kernel/nftables/nft.js";
import { explain, type ExplainRequest, nodesOf, type Worked } from "../proxy/explain/explain.js";
import { snapshotOfCluster } from "../proxy/explain/from-cluster.js";
import { snapshotOfFiles } from "../proxy/explain/from-files.js";
import { checkKernel } from "../proxy/explain/kernel-check.js";
import { parseSubject, type Snapshot, type Subject } from "../proxy/explain/snapshot.js";
import type { Explanation, KernelCheck, ProxyKind } from "../proxy/explain/types.js";
import { PROXY_STATUS, type ProxyStatus } from "../proxy/status.js";
import { readNode } from "../proxy/watch/node.js";
import { withSession } from "./access.js";
import { findProxyAdmin } from "./daemon-ports.js";
import { type Format, renderData } from "./output.js";
import { renderExplanation } from "./render/explain.js";

/** The kernel may be a moment behind the API, so a difference counts only if it is still there after this. */
const SETTLE_MS = SECOND;
/** Parsing YAML takes about a second for each megabyte. */
const MAX_DUMP_MIB = 16;

export type ExplainFlags = {
  readonly namespace?: string;
  readonly node?: string;
  readonly allNodes?: boolean;
  readonly filename?: readonly string[];
  readonly proxy?: ProxyKind;
  readonly output?: Format;
};

export async function runExplain(text: string | undefined, flags: ExplainFlags): Promise<void> {
  const subject = text === undefined ? undefined : parseSubject(text.trim());
  const explanation = await (flags.filename ? fromFiles(flags.filename, subject, flags) : fromCluster(subject, flags));
  process.stdout.write(flags.output ? renderData(explanation, flags.output) : renderExplanation(explanation));
  process.exitCode = explanation.kernel.state === "differs" ? 1 : 0;
}

async function fromFiles(
  paths: readonly string[],
  subject: Subject | undefined,
  flags: ExplainFlags,
): Promise<Explanation> {
  const files = await Promise.all(paths.map((path) => YamlFile.readEach(path, MAX_DUMP_MIB)));
  const snapshot = snapshotOfFiles(files.flat(), subject, flags.namespace);
  const { explanation } = explain(snapshot, questionOf(snapshot, subject, flags, undefined, undefined));
  return { ...explanation, kernel: notChecked("this is from files") };
}

async function fromCluster(subject: Subject | undefined, flags: ExplainFlags): Promise<Explanation> {
  if (!subject) throw new ConfigError("name a Service, or give files with -f");
  const running = await statusIfRunning(PROXY_STATUS, findProxyAdmin(flags)).catch((error: unknown) => {
    if (error instanceof StuckError) return undefined;
    throw error;
  });
  return withSession(flags, async ({ api, namespace }) => {
    const attempt = async (): Promise<Explanation> => {
      const snapshot = await snapshotOfCluster(api, subject, flags.namespace ?? namespace);
      const here = thisMachine(snapshot, running);
      const worked = explain(snapshot, questionOf(snapshot, subject, flags, here, running));
      const why = await whyNoKernelCheck(worked, snapshot, here);
      return { ...worked.explanation, kernel: why ? notChecked(why) : await checkKernel(worked.frontends) };
    };
    const first = await attempt();
    return first.kernel.state === "differs" ? sleep(SETTLE_MS).then(attempt) : first;
  });
}

async function whyNoKernelCheck(
  { explanation, frontends, proxy }: Worked,
  snapshot: Snapshot,
  here: string | undefined,
): Promise<string | undefined> {
  const [frontend] = frontends;
  if (explanation.node.name !== here) return "this machine is not that node";
  if (proxy.kind === "kube-proxy") return "its rules are kube-proxy's";
  if (!frontend) return "the Service should have no rules";
  if (explanation.findings.some(({ id }) => id === "no-nodes") || snapshot.unreadable.includes("other Services"))
    return "the decision depends on what could not be read";
  const isAbsent = proxy.isAssumed && !(await hasTable(proxyTable(frontend.family)).catch(() => true));
  return isAbsent ? "kubemoor's proxy has no rules here, so another proxy may run; see --proxy" : undefined;
}

function thisMachine({ nodes }: Snapshot, running: ProxyStatus | undefined): string | undefined {
  const all = nodes.map(readNode);
  const named = (name: string | undefined): string | undefined => all.find((node) => node.name === name)?.name;
  if (running) return all.length === 0 ? running.node : named(running.node);
  return named(hostname().toLowerCase()) ?? all.find(({ ips }) => ips.some(isOnThisMachine))?.name;
}

function questionOf(
  snapshot: Snapshot,
  subject: Subject | undefined,
  flags: ExplainFlags,
  here: string | undefined,
  running: ProxyStatus | undefined,
): ExplainRequest {
  const names = nodesOf(snapshot).map(({ metadata }) => metadata.name);
  if (flags.node !== undefined && snapshot.nodes.length > 0 && !names.includes(flags.node))
    throw new Error(
      `there is no Node "${flags.node}"; there are ${names.slice(0, 5).join(", ")}${names.length > 5 ? " and more" : ""}`,
    );
  const name = flags.node ?? here ?? names[0] ?? "any node";
  const guessed = name === here ? "this machine" : "the first node; --node chooses another";
  const local =
    running?.node === name
      ? { kind: "kubemoor" as const, because: "it runs on this machine", detectsPodsIn: running.detectsPodsIn }
      : {};
  return {
    node: { name, chosenBecause: flags.node === undefined ? guessed : "--node" },
    proxy: flags.proxy ? { kind: flags.proxy, because: "--proxy" } : local,
    port: subject && "port" in subject ? subject.port : undefined,
    allNodes: flags.allNodes ?? false,
  };
}

function notChecked(why: string): KernelCheck {
  return { state: "not checked", details: [why] };
}
