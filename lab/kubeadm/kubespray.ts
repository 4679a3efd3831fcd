// Lays a worker out as Kubespray does: nginx in a static pod on loopback, and a kubelet that uses it.
import { stringify } from "yaml";
import { waitFor } from "../wait.js";
import { KUBERNETES_IMAGE } from "./node-files.js";
import type { SystemdNode } from "./systemd-node.js";

export const NGINX_MANIFEST = "/etc/kubernetes/manifests/nginx-proxy.yml";
/** Kubespray puts these in the apiservers' certificates. */
export const LOOPBACK_NAMES = ["localhost", "127.0.0.1"];

const configOf = (servers: readonly string[]): string => `load_module /usr/lib/nginx/modules/ngx_stream_module.so;
daemon off;
error_log stderr notice;
pid /dev/shm/nginx.pid;
worker_shutdown_timeout 10s;
events {}
stream {
  upstream apiservers {
    least_conn;
    ${servers.map((server) => `server ${server};`).join("\n    ")}
  }
  server {
    listen 127.0.0.1:6443;
    proxy_pass apiservers;
    proxy_connect_timeout 1s;
  }
}
`;

export async function layOutAsKubespray(node: SystemdNode, servers: readonly string[]): Promise<void> {
  await node.write("/etc/nginx/kubespray.conf", configOf(servers));
  // The lab's image has no /etc of its own, and nginx looks up its user there.
  const paths = { config: "/etc/nginx", passwd: "/etc/passwd", group: "/etc/group" };
  const container = {
    name: "nginx-proxy",
    image: KUBERNETES_IMAGE,
    command: ["nginx", "-e", "stderr", "-c", "/etc/nginx/kubespray.conf"],
    volumeMounts: Object.entries(paths).map(([name, mountPath]) => ({ name, mountPath, readOnly: true })),
  };
  const volumes = Object.entries(paths).map(([name, path]) => ({ name, hostPath: { path } }));
  const metadata = { name: "nginx-proxy", namespace: "kube-system" };
  await node.write(
    NGINX_MANIFEST,
    stringify({
      apiVersion: "v1",
      kind: "Pod",
      metadata,
      spec: { hostNetwork: true, containers: [container], volumes },
    }),
  );
  await waitFor("nginx to listen", async () => (await node.run("ss -Hltnp src 127.0.0.1:6443")).includes("nginx"));
  await node.run(
    "sed -i 's|server: .*|server: https://localhost:6443|' /etc/kubernetes/kubelet.conf; systemctl restart kubelet",
  );
}
