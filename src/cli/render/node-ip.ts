import { paint } from "../../base/colour.js";
import type { NodeIpReport } from "../../node-ip/node-ip.js";
import { renderTable } from "../output.js";

export function renderCandidates({ candidates }: NodeIpReport): string {
  const rows = candidates.map(({ address, prefixLength, link, origin, chosen, why }) => [
    `${chosen ? "*" : " "} ${address}/${prefixLength}`,
    link,
    origin,
    chosen ? `${paint("green", "chosen")}: ${why}` : why,
  ]);
  return renderTable([["  ADDRESS", "LINK", "FROM", "WHY"], ...rows]);
}

export function renderNodeIpExplanation(report: NodeIpReport): string {
  const guesses = (report.kubelet ?? []).map(({ cloudProvider, nodeIp, address, how }) => [
    cloudProvider,
    nodeIp,
    address ?? "none",
    how,
  ]);
  return [
    report.failure ? `${paint("red", "No address is chosen:")} ${report.failure}\n` : `--node-ip=${report.nodeIp}\n`,
    renderCandidates(report),
    `A stock kubelet would report:\n${renderTable([["PROVIDER", "--NODE-IP", "ADDRESS", "WHY"], ...guesses])}`,
  ].join("\n");
}
