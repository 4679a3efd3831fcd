// A worker has no credentials that may list EndpointSlices, so root there has the node's proxy take the snapshot.
import type { IncomingMessage } from "node:http";
import type { Endpoint } from "../../../base/address.js";
import { messageOf } from "../../../base/errors.js";
import { storedIp } from "../../../base/subnet.js";
import { SECOND } from "../../../base/time/clock.js";
import { readLocalPage } from "../../../daemon/admin-client.js";
import type { AdminPage } from "../../../daemon/admin-server.js";
import { lookUpSocket } from "../../../kernel/tcp/lookup.js";
import type { ApiClient } from "../../../kube/api-client.js";
import { snapshotOfCluster } from "./from-cluster.js";
import { parseServiceQuery } from "./service-query.js";
import type { Snapshot } from "./snapshot.js";

export const SNAPSHOT_PATH = "/explain";
/** Forty seconds allow for one call's own deadline of 30 s, whose error says more than ours would. */
const SNAPSHOT_TIMEOUT_MS = 40 * SECOND;
/** A snapshot has every Node, and for an address every Service. */
const MAX_SNAPSHOT_BYTES = 256 * 1024 * 1024;

type SnapshotReply = { readonly snapshot: Snapshot; readonly error?: undefined } | { readonly error: string };

export async function snapshotFromProxy(admin: Endpoint, service: string, namespace: string): Promise<Snapshot> {
  const path = `${SNAPSHOT_PATH}?${new URLSearchParams({ service, namespace })}`;
  const page = await readLocalPage(admin, path, SNAPSHOT_TIMEOUT_MS, MAX_SNAPSHOT_BYTES);
  if (!page.startsWith("{")) throw new Error("this node's proxy is too old to be asked; give --kubeconfig");
  const answer = JSON.parse(page) as SnapshotReply;
  if (answer.error !== undefined) throw new Error(answer.error);
  // A proxy that answers needs no DaemonSet to show what it is.
  return {
    ...answer.snapshot,
    forbidden: answer.snapshot.forbidden.filter(({ resource }) => resource !== "daemonsets"),
  };
}

/** Any user of the node can reach the admin port, and only root may borrow the proxy's credentials. */
export async function snapshotPage(api: ApiClient, { socket, url = "" }: IncomingMessage): Promise<AdminPage> {
  const page = (status: number, answer: SnapshotReply): AdminPage => ({
    status,
    type: "application/json",
    body: JSON.stringify(answer),
  });
  try {
    const client = { host: storedIp(socket.remoteAddress ?? "") ?? "", port: socket.remotePort ?? 0 };
    const { uid, inode } = lookUpSocket(client, {
      host: storedIp(socket.localAddress ?? "") ?? "",
      port: socket.localPort ?? 0,
    });
    if (uid !== 0 || inode === 0)
      return page(403, { error: "this node's proxy answers explain only for root; use sudo, or give --kubeconfig" });
    socket.setTimeout(SNAPSHOT_TIMEOUT_MS);
    const query = new URLSearchParams(url.split("?")[1]);
    const service = parseServiceQuery(query.get("service") ?? "");
    return page(200, { snapshot: await snapshotOfCluster(api, service, query.get("namespace") ?? "default") });
  } catch (error) {
    return page(500, { error: messageOf(error) });
  }
}
