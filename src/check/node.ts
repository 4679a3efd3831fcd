// Whether anything on this node still depends on the load balancer, or on kube-proxy's habits.
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { formatEndpoint, isLoopback, isOnThisMachine } from "../base/address.js";
import { readText } from "../base/files.js";
import { familiesOf } from "../base/subnet.js";
import { run } from "../kernel/run.js";
import { loadContext } from "../kubeconfig/load.js";
import { chooseAddresses } from "../node-ip/choose/choose.js";
import { readStateFile } from "../node-ip/save/state-file.js";
import { addressesOf, readHostNetwork } from "../node-ip/host-network.js";
import { readNode } from "../proxy/watch/node.js";
import { type Check, failed, notChecked, ok, todo, withCluster } from "./types.js";

/** kubeadm points these at the node's own apiserver on purpose, because of version skew. */
const MAY_BE_LOCAL = ["controller-manager.conf", "scheduler.conf", "kubelet.conf"];
const RUNTIME_CONFIGS = ["/etc/containerd/config.toml", "/etc/docker/daemon.json", "/etc/containers/registries.conf"];
const REGISTRY_HOSTS = "/etc/containerd/certs.d";

export const kubeconfigs: Check = {
  id: "kubeconfigs",
  async run({ kubernetesDir, balancer, ports }) {
    const names = (await readdir(kubernetesDir).catch(() => [])).filter((name) => name.endsWith(".conf")).sort();
    if (names.length === 0) return notChecked(`there is none in ${kubernetesDir}`);
    const doors = [
      ...ports.balancer.map(({ port }) => port),
      ...(balancer?.listen.map((address) => Number(address.split(":").at(-1))) ?? []),
    ];
    const files = await Promise.all(
      names.map(async (name) => {
        const { server } = await loadContext([join(kubernetesDir, name)]);
        const ips = await addressesOf(server.host);
        const isMoved = ips.length > 0 && ips.every(isLoopback) && doors.includes(server.port);
        return {
          name,
          server,
          isMoved,
          isLocal: !isMoved && MAY_BE_LOCAL.includes(name) && (await isOwnApiserver(server.host, server.port)),
        };
      }),
    );
    if (!balancer && files.some(({ isMoved }) => isMoved))
      return failed("one points at the balancer, which is not running", "Start it: systemctl start kubemoor-balancer.");
    const left = files.filter(({ isMoved, isLocal }) => !isMoved && !isLocal);
    if (left.length === 0) return ok(`${names.join(", ")}: none depends on one remote address`);
    const detail = left.map(({ name, server }) => `${name} points at ${formatEndpoint(server)}`).join(", ");
    const remedy = `kubemoor kubeconfig ${join(kubernetesDir, left[0]?.name ?? "")} --write`;
    return balancer
      ? failed(detail, `Run ${remedy}, and restart what uses it.`)
      : todo(detail, `Start the balancer, and run ${remedy}.`);
  },
};

/** Not a local nginx or HAProxy, which the balancer replaces. */
async function isOwnApiserver(host: string, port: number): Promise<boolean> {
  return isOnThisMachine(host) && (await run("ss", ["-Hltnp", `sport = :${port}`])).includes('"kube-apiserver"');
}

export const localhostNodePorts = withCluster("localhost-nodeports", async ({ services, node }) => {
  if (!services) return notChecked("Services cannot be listed");
  const hosts = (await readdir(REGISTRY_HOSTS).catch(() => [])).map((name) => join(REGISTRY_HOSTS, name, "hosts.toml"));
  const configs = await Promise.all(
    [...RUNTIME_CONFIGS, ...hosts].map(async (path) => [path, `${path}\n${await readText(path).catch(() => "")}`]),
  );
  const flows = await run("conntrack", ["-L", "--orig-dst", "127.0.0.1", "--dst-nat"]).catch(() => "");
  const places = [
    ...configs,
    ["this node's images", JSON.stringify(node?.status ?? {})],
    ["recent connections", flows.replace(/dst=127\.0\.0\.1 sport=\d+ dport=/g, "127.0.0.1:")],
  ];
  const uses = places.flatMap(([where, text = ""]) => {
    const used = Array.from(text.matchAll(/(?:localhost|127\.0\.0\.1)[:_](\d+)/g), ([, port]) => Number(port));
    const service = services.find(({ spec }) => spec?.ports?.some(({ nodePort = 0 }) => used.includes(nodePort)));
    return service ? [`${service.metadata.namespace}/${service.metadata.name} in ${where}`] : [];
  });
  if (uses.length === 0) return ok("no use was found in the runtime's settings, images or connections");
  return failed(
    `a NodePort is used on loopback: ${uses.join(", ")}`,
    "The proxy does not serve those. Use the ClusterIP or the node's address, or a hostPort.",
  );
});

export const address = withCluster("node-address", async ({ node, memberList }, { nodeName, stateDir }) => {
  if (!node) return notChecked(`Node ${nodeName} cannot be read; --node-name sets the name`);
  const { ips } = readNode(node);
  if (ips.length === 0)
    return failed(`Node ${nodeName} has no address`, "Run kubemoor node-ip --publish, and the controller.");
  const survey = await readHostNetwork(memberList.members.map(({ line }) => line.endpoint.host));
  const any = { wanted: [], excluded: [] };
  const { addresses, candidates } = chooseAddresses(
    survey,
    { subnet: any, interface: any, vpn: false, slaac: true, family: familiesOf(ips) },
    await readStateFile(stateDir),
  );
  const odd = ips.find((ip) => !addresses.includes(ip));
  if (!odd) return ok(`${ips.join(",")} is what node-ip chooses`);
  const why = candidates.find((verdict) => verdict.address === odd)?.why;
  const remedy = "See kubemoor node-ip --explain, and give the kubelet --node-ip.";
  return why
    ? todo(`the Node has ${odd}, which node-ip would not choose (${why})`, remedy)
    : failed(`the Node has ${odd}, which this machine has not`, remedy);
});
