import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import { WebSocketServer } from "ws";
import type { Cluster } from "../../lab/cluster/cluster.js";

/** Apiservers then pass a WebSocket on as it is, where they would translate it to SPDY. */
export const STAND_IN_FLAGS = [
  "--feature-gates=TranslateStreamCloseWebsocketRequests=false",
  "--kubelet-preferred-address-types=InternalIP",
];

const [STDOUT, RESULT] = [1, 3];

/** Serves exec and logs for a pod named shell, so that real apiservers have a kubelet to proxy them to. */
export async function startStandInKubelet(cluster: Cluster) {
  const { ipv4: ip } = cluster.network.hub;
  const dir = await cluster.pki.issueServing("stand-in", ip, []);
  const tls = { cert: readFileSync(`${dir}/apiserver.crt`), key: readFileSync(`${dir}/apiserver.key`) };
  const logRequests: string[] = [];
  // tailLines stands for the milliseconds before the log starts, and 500 is also the answer's status.
  const server = createServer(tls, (request, response) => {
    const query = new URL(request.url!, "https://any").searchParams;
    const delayMs = Number(query.get("tailLines"));
    logRequests.push(request.url!);
    setTimeout(() => {
      response.writeHead(delayMs === 500 ? 500 : 200).write("a line of the log\n");
      if (query.get("follow") !== "true") response.end();
    }, delayMs);
  });
  new WebSocketServer({ server }).on("connection", (socket, request) => {
    const [, ...words] = new URL(request.url!, "https://any").searchParams.getAll("command");
    socket.send(Buffer.concat([Buffer.of(STDOUT), Buffer.from(words.join(" "))]));
    socket.send(Buffer.concat([Buffer.of(RESULT), Buffer.from('{"status":"Success"}')]));
    socket.close(1000);
  });
  await once(server.listen(10250, ip), "listening");

  const create = (path: string, object: object) => cluster.replicas[0]!.request(`/api/v1/${path}`, "POST", object);
  const status = {
    addresses: [{ type: "InternalIP", address: ip }],
    daemonEndpoints: { kubeletEndpoint: { Port: 10250 } },
  };
  await create("nodes", { metadata: { name: "stand-in" }, status });
  await create("namespaces/default/serviceaccounts", { metadata: { name: "default" } });
  await create("namespaces/default/pods", {
    metadata: { name: "shell" },
    spec: { nodeName: "stand-in", containers: [{ name: "shell", image: "none" }] },
  });
  return { logRequests, close: () => void server.close() };
}
