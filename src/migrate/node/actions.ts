// What an action on a node can reach, and the two simplest actions.
import type { Endpoint } from "../../base/address.js";
import { diffOf } from "../../base/diff.js";
import type { Host } from "../../inspect/host.js";
import type { Context } from "../../kubeconfig/load.js";
import { type Action, type Patience } from "../plan.js";

/** The calls to the cluster's API that a change of a node needs. */
export interface NodeApi {
  /** Rejects unless a request with this kubeconfig gets through. With `onlyTls` it sends no credentials. */
  test(context: Context, isThroughBalancer: boolean, onlyTls: boolean): Promise<void>;
  leaseRenewedAt(): Promise<number | undefined>;
  patchNode(patch: object): Promise<unknown>;
  patchVirtualAddress(data: object): Promise<unknown>;
  servedNames(apiserver: Endpoint): Promise<readonly string[]>;
}

export interface NodePorts extends Patience {
  readonly host: Host;
  readonly api: NodeApi;
}

export type NodeAction = Action<NodePorts>;

/** With no `text`, the file is removed. It must hold no credential, since the diff shows it. */
export function putFile(path: string, before: string | undefined, text: string | undefined): NodeAction {
  return {
    summary: `${text === undefined ? "remove" : "write"} ${path}`,
    diff: before === text ? undefined : diffOf(path, before, text),
    apply: ({ host }) => (text === undefined ? host.remove(path) : host.replace(path, before, text)),
  };
}

export function systemctl(...args: readonly string[]): NodeAction {
  return { summary: `systemctl ${args.join(" ")}`, apply: ({ host }) => host.systemctl(...args) };
}
