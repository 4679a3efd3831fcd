// Finds what makes a live node route otherwise than the API's objects say.
import { readReport } from "../../../api/annotations/balancer-report.js";
import { listSome } from "../../../base/text.js";
import { existingTables, hasProxyTables } from "../../../kernel/nftables/client.js";
import { TABLES } from "../../../kernel/nftables/tables.js";
import type { ProxyStatus } from "../../status.js";
import type { Evaluation } from "../evaluate.js";
import type { Snapshot } from "../snapshot/snapshot.js";
import type { ServiceFinding } from "../types.js";

const MAX_NAMED_NODES = 5;

/** What is known of the machine on which the command runs. */
export interface ThisMachine {
  readonly nodeName?: string;
  readonly proxy?: ProxyStatus;
}

export async function findingsOnNode(
  evaluation: Evaluation,
  snapshot: Snapshot,
  here: ThisMachine,
): Promise<ServiceFinding[]> {
  return [
    ...nameMismatch(here),
    ...closedNodePorts(evaluation, here),
    ...(await staleRules(evaluation, here)),
    ...(await balancerFirst(evaluation, snapshot, here)),
  ];
}

function nameMismatch({ nodeName, proxy }: ThisMachine): ServiceFinding[] {
  if (!proxy || proxy.node === nodeName) return [];
  const cause = nodeName ? `this machine's Node is ${nodeName}` : "there is no Node of that name";
  return [
    {
      id: "node-name-mismatch",
      message: `This machine's proxy runs as ${proxy.node}, and ${cause}. So it has no labels and no endpoint of its own, and does not route as shown.`,
      remedy: `Give the proxy --node-name ${nodeName ?? "with its Node's name"}.`,
    },
  ];
}

function closedNodePorts(
  { explanation: { node }, frontends }: Evaluation,
  { nodeName, proxy }: ThisMachine,
): ServiceFinding[] {
  const isClosed = node.name === nodeName && proxy?.nodePortIps?.length === 0;
  if (!isClosed || !frontends.some(({ kind }) => kind === "NodePort")) return [];
  return [
    {
      id: "nodeports-closed",
      message: `No client reaches a NodePort on ${node.name}, since none of its addresses is in the proxy's --nodeport-addresses.`,
      remedy: "If this node is to serve NodePorts, add its subnet to that setting.",
    },
  ];
}

/** Where the node is thought to run kubemoor's proxy, the kernel check shows such rules. */
async function staleRules({ explanation: { node }, proxy }: Evaluation, here: ThisMachine): Promise<ServiceFinding[]> {
  if (node.name !== here.nodeName || here.proxy || proxy.kind !== "kube-proxy" || !(await hasProxyTables())) return [];
  return [
    {
      id: "stale-rules",
      message: `kubemoor's proxy does not answer on ${node.name}, and its rules are still in the kernel. They may send traffic elsewhere than shown.`,
      remedy: "Restart that proxy, or stop it and run kubemoor cleanup proxy.",
    },
  ];
}

async function balancerFirst(
  { explanation: { service, node, ports } }: Evaluation,
  { nodes }: Snapshot,
  here: ThisMachine,
): Promise<ServiceFinding[]> {
  if (service !== "default/kubernetes") return [];
  const isOfAllNodes = ports.some(({ allNodes }) => allNodes);
  const reporting = nodes
    .filter(({ metadata }) => (isOfAllNodes || metadata.name === node.name) && readReport(metadata).report?.serviceIp)
    .map(({ metadata }) => metadata.name ?? "");
  // Only root may list tables, and a balancer need not report.
  const tables = node.name === here.nodeName ? await existingTables([TABLES.balancer]).catch(() => []) : [];
  const names = [...new Set([...reporting, ...(tables.length > 0 ? [node.name] : [])])];
  if (names.length === 0) return [];
  return [
    {
      id: "balancer-first",
      message: `A balancer with --service-ip is on ${listSome(names, MAX_NAMED_NODES)}. While it runs, its rule comes before the routing shown, and sends every new connection to one replica.`,
      remedy: "kubemoor status on the node names the replica.",
    },
  ];
}
