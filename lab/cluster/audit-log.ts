// An apiserver's audit log shows which requests a client really made, whatever the client itself reports.
import { existsSync, readFileSync } from "node:fs";
import type { Cluster } from "./cluster.js";

export interface AuditedRequest {
  readonly user: string;
  readonly verb: string;
  readonly uri: string;
  /** The plural name, such as `services`. It is empty for a path that is not a resource. */
  readonly resource: string;
  readonly query: URLSearchParams;
  /** When the apiserver received it, in milliseconds since 1970. */
  readonly receivedAt: number;
}

interface AuditEvent {
  readonly user: { readonly username: string };
  readonly verb: string;
  readonly requestURI: string;
  readonly requestReceivedTimestamp: string;
  readonly objectRef?: { readonly resource: string };
}

/** Returns the flags with which an apiserver logs each request of `users` once, as it arrives. */
export function auditFlags(cluster: Cluster, path: string, users: readonly string[]): string[] {
  return flagsFor(cluster, path, { level: "Metadata", users });
}

/** With these an apiserver logs every request, and answers 500 to one that it cannot log, as when its disk is full. */
export function strictAuditFlags(cluster: Cluster, path: string): string[] {
  return [...flagsFor(cluster, path, { level: "Metadata" }), "--audit-log-mode=blocking-strict"];
}

function flagsFor(cluster: Cluster, path: string, rule: object): string[] {
  const policy = {
    apiVersion: "audit.k8s.io/v1",
    kind: "Policy",
    omitStages: ["ResponseStarted", "ResponseComplete"],
    rules: [rule],
  };
  return [`--audit-policy-file=${cluster.writeFile("audit.json", JSON.stringify(policy))}`, `--audit-log-path=${path}`];
}

export function readAuditLog(path: string): AuditedRequest[] {
  // The last piece is empty, or a line that is still being written.
  const lines = existsSync(path) ? readFileSync(path, "utf8").split("\n").slice(0, -1) : [];
  return lines.map((line) => {
    const { user, verb, requestURI, requestReceivedTimestamp, objectRef } = JSON.parse(line) as AuditEvent;
    return {
      user: user.username,
      verb,
      uri: requestURI,
      resource: objectRef?.resource ?? "",
      query: new URLSearchParams(requestURI.split("?")[1]),
      receivedAt: Date.parse(requestReceivedTimestamp),
    };
  });
}
