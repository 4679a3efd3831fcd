import { Argument, type Command } from "commander";
import { stringify } from "yaml";
import { BALANCER_SETTINGS } from "../../balancer/settings.js";
import { formatEndpoint, isWildcard } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { YamlFile } from "../../base/yaml-file.js";
import { renderFlags } from "../../config/render.js";
import { resolveSettings, type SettingSources } from "../../config/settings.js";
import { CONTROLLER_SETTINGS } from "../../controller/settings.js";
import { crds } from "../../deploy/crds.js";
import { controllerPermissions, drainPermissions, proxyPermissions } from "../../deploy/rbac.js";
import { balancerService, balancerSocket } from "../../deploy/units.js";
import { balancerPod, controllerDeployment, proxyDaemonSet } from "../../deploy/workloads.js";
import { resolveProxySettings } from "../../proxy/settings/kube-proxy-config.js";
import { PROXY_SETTINGS } from "../../proxy/settings/table.js";
import { addPlainFlags } from "../flags.js";

const KUBELET_CONF = "/etc/kubernetes/kubelet.conf";
const FOR_THE_CLUSTER = ["crds", "rbac", "proxy", "controller"];

/** The daemons' own settings that are given here, and passed on. */
const PASSED_ON = {
  server: { ...BALANCER_SETTINGS.server, help: "the apiservers that each daemon starts from" },
  clusterCidr: PROXY_SETTINGS.clusterCidr,
  allowedSubnets: CONTROLLER_SETTINGS.allowedSubnets,
  serviceIp: BALANCER_SETTINGS.serviceIp,
  controllerListen: CONTROLLER_SETTINGS.controllerListen,
  metricsListen: BALANCER_SETTINGS.metricsListen,
  metricsBindAddress: PROXY_SETTINGS.metricsBindAddress,
};

type ManifestsFlags = SettingSources["flags"] & { readonly image?: string; readonly proxyConfig?: string };

const yaml = (...objects: readonly object[]): string =>
  objects
    .map((object) => `---\n${stringify(object, { aliasDuplicateObjects: false, lineWidth: 0, version: "1.1" })}`)
    .join("");

const PARTS: Readonly<Record<string, (flags: ManifestsFlags) => string | Promise<string>>> = {
  crds: () => yaml(...crds()),
  rbac: () => yaml(...proxyPermissions(), ...controllerPermissions(), ...drainPermissions()),
  async proxy(flags) {
    const file = flags.proxyConfig ? await YamlFile.read(flags.proxyConfig) : undefined;
    const { values, warnings } = resolveProxySettings({ flags: withServers(flags), env: {}, file });
    if (values.detectLocalMode === "ClusterCIDR" && values.clusterCidr.length === 0)
      warnings.push("without --cluster-cidr or --proxy-config, the proxy cannot tell pods from outside clients");
    for (const warning of warnings) console.error(`warning: ${warning}`);
    // The pod has its own name and credentials, and its kubelet sets its OOM score.
    const args = renderFlags(PROXY_SETTINGS, values, ["kubeconfig", "nodeName", "bindAddress", "oomScoreAdj"]);
    return yaml(proxyDaemonSet({ image: imageOf(flags), args, port: values.proxyAdminListen?.port ?? 0 }));
  },
  controller(flags) {
    const { values } = resolveSettings(CONTROLLER_SETTINGS, "", { flags: withServers(flags), env: {} });
    const { host = "", port = 0 } = values.controllerListen ?? {};
    if (host !== "127.0.0.1" && !isWildcard(host))
      throw new ConfigError("--controller-listen must be on 127.0.0.1 or 0.0.0.0, for the pod's probes");
    return yaml(controllerDeployment({ image: imageOf(flags), args: renderFlags(CONTROLLER_SETTINGS, values), port }));
  },
  "balancer-socket": (flags) => balancerSocket(balancerOf(flags).listen),
  "balancer-service": (flags) =>
    balancerService(balancerOf(withServers(flags)).args, balancerOf(flags).servesClusterIp),
  "balancer-pod"(flags) {
    const { args, port, servesClusterIp } = balancerOf(withServers(flags));
    return yaml(balancerPod({ image: imageOf(flags), args, port }, servesClusterIp));
  },
};

const EXAMPLES = `
With no part named, it prints those for the cluster: ${FOR_THE_CLUSTER.join(", ")}.

Examples:
  kubemoor manifests --server 10.0.0.11,10.0.0.12 --image registry.example.com/kubemoor:1 --cluster-cidr 10.244.0.0/16 | kubectl apply -f -
  kubemoor manifests balancer-socket > /etc/systemd/system/kubemoor-balancer.socket
  kubemoor manifests balancer-service --server 10.0.0.11,10.0.0.12 > /etc/systemd/system/kubemoor-balancer.service`;

export function addManifestsCommand(program: Command): void {
  const command = program
    .command("manifests")
    .description("print what a cluster or a node needs to run kubemoor")
    .addArgument(new Argument("[part...]", "only these").choices(Object.keys(PARTS)))
    .option("--image <ref>", "kubemoor's container image")
    .option("--proxy-config <file>", "kube-proxy's config file, whose settings the proxy then gets");
  addPlainFlags(command, PASSED_ON);

  command.addHelpText("after", EXAMPLES).action(async (named: string[], flags: ManifestsFlags) => {
    const parts = named.length > 0 ? [...new Set(named)] : FOR_THE_CLUSTER;
    const file = parts.find((part) => !FOR_THE_CLUSTER.includes(part));
    if (file && parts.length > 1) throw new ConfigError(`${file} is a file of its own on each node; ask for it alone`);
    process.stdout.write((await Promise.all(parts.map((part) => PARTS[part]?.(flags)))).join(""));
  });
}

function withServers(flags: ManifestsFlags): ManifestsFlags {
  if (resolveSettings(PASSED_ON, "", { flags, env: {} }).values.server.length > 0) return flags;
  throw new ConfigError(
    "give the apiservers with --server, since the daemons must not depend on the ClusterIP to reach them",
  );
}

function imageOf({ image = "" }: ManifestsFlags): string {
  if (/^[a-z0-9[][\w.:/@[\]-]*$/i.test(image)) return image;
  throw new ConfigError(
    `give kubemoor's image with --image, as in registry.example.com/kubemoor:1${image && `; ${JSON.stringify(image)} is not one`}`,
  );
}

function balancerOf(flags: ManifestsFlags): { args: string[]; listen: string; port: number; servesClusterIp: boolean } {
  const { values } = resolveSettings(BALANCER_SETTINGS, "", { flags: { ...flags, kubeconfig: KUBELET_CONF }, env: {} });
  return {
    args: renderFlags(BALANCER_SETTINGS, values),
    // Not [::1], which would fail the whole socket where IPv6 is off.
    listen: values.listen.slice(0, 1).map(formatEndpoint).join(),
    port: values.adminListen?.port ?? 0,
    servesClusterIp: values.serviceIp !== undefined,
  };
}
