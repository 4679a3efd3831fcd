// Runs `kubemoor manifests`. It reads flags alone: the environment of this shell is not that of the daemons.
import { dirname } from "node:path";
import type { Labels } from "../api/objects.js";
import { BALANCER_SETTINGS, needsNetAdmin } from "../balancer/settings.js";
import { type Endpoint, isWildcard } from "../base/address.js";
import { ConfigError } from "../base/errors.js";
import { YamlFile } from "../base/yaml/file.js";
import { toYaml } from "../base/yaml/write.js";
import { renderFlags } from "../config/render.js";
import { flagName, keysOf, resolveSettings } from "../config/settings.js";
import { CONTROLLER_SETTINGS } from "../controller/settings.js";
import { listLinks } from "../kernel/links.js";
import { resolveProxySettings } from "../proxy/settings/kube-proxy-config.js";
import { PROXY_SETTINGS } from "../proxy/settings/table.js";
import { crds } from "./crds.js";
import { keepalivedConfig } from "./keepalived.js";
import { allPermissions } from "./rbac.js";
import {
  CLUSTER_PARTS,
  KEEPALIVED_SETTINGS,
  MANIFEST_SETTINGS,
  type ManifestFlags,
  type ManifestPart,
  NODE_LAYOUT_SETTINGS,
} from "./settings.js";
import { balancerService, balancerSocket, socketAddresses } from "./units.js";
import { type BalancerFolders, balancerPod, controllerDeployment, proxyDaemonSet } from "./workloads.js";

type WarningListener = (warning: string) => void;

const yaml = (...objects: readonly object[]): string => objects.map((object) => `---\n${toYaml(object)}`).join("");

const BUILDERS: Readonly<
  Record<ManifestPart, (flags: ManifestFlags, onWarning: WarningListener) => string | Promise<string>>
> = {
  crds: () => yaml(...crds()),
  rbac: () => yaml(...allPermissions()),
  async proxy(flags, onWarning) {
    const file = flags.proxyConfig ? await YamlFile.read(flags.proxyConfig) : undefined;
    return yaml(buildProxy(flags, file, onWarning));
  },
  controller: (flags) => yaml(buildController(flags)),
  "balancer-socket": (flags) => balancerSocket(balancerOf(flags).listen),
  "balancer-service"(flags) {
    const { args, servesClusterIp, folders } = balancerOf(requireServers(flags));
    return balancerService(args, { servesClusterIp, stateDir: folders.state });
  },
  async keepalived(flags) {
    const {
      address,
      routerId,
      peer: peers,
      interface: link,
    } = resolveSettings(KEEPALIVED_SETTINGS, "", { flags, env: {} }).values;
    if (!address) throw new ConfigError("give the virtual address with --address");
    const options = { ip: address.host, link, routerId: routerId || undefined, peers, admin: balancerOf(flags).admin };
    return keepalivedConfig(options, await listLinks());
  },
  "balancer-pod"(flags) {
    const { args, admin, servesClusterIp, folders } = balancerOf(requireServers(flags));
    return yaml(balancerPod({ image: imageOf(flags), args, admin }, servesClusterIp, folders));
  },
};

/** Gives the text of the named parts, or of all the cluster's parts if none is named. */
export async function buildManifests(
  named: readonly ManifestPart[],
  flags: ManifestFlags,
  onWarning: WarningListener,
): Promise<string> {
  const parts = named.length > 0 ? [...new Set(named)] : CLUSTER_PARTS;
  const nodePart = parts.find((part) => !CLUSTER_PARTS.some((each) => each === part));
  if (nodePart && parts.length > 1)
    throw new ConfigError(`${nodePart} is a file of its own on each node; ask for it alone`);
  const misplaced = nodePart ? undefined : keysOf(NODE_LAYOUT_SETTINGS).find((key) => flags[key] !== undefined);
  if (misplaced) throw new ConfigError(`${flagName(misplaced)} is for the balancer's parts, such as balancer-service`);
  const texts = await Promise.all(parts.map(async (part) => BUILDERS[part](flags, onWarning)));
  if (!hasServers(flags) && parts.some((part) => part === "proxy" || part === "controller"))
    onWarning("without --server, the pods get the apiservers from their node's balancer, so every node must run one");
  return texts.join("");
}

/** Gives the proxy's DaemonSet, with the settings of kube-proxy's config `file`. */
export function buildProxy(
  flags: ManifestFlags,
  file: YamlFile | undefined,
  onWarning: WarningListener,
  nodeSelector?: Labels,
): object {
  const { values, warnings } = resolveProxySettings({ flags, env: {}, file });
  if (values.detectLocalMode === "ClusterCIDR" && values.clusterCidr.length === 0)
    warnings.push("without --cluster-cidr or --proxy-config, the proxy cannot tell pods from outside clients");
  for (const warning of warnings) onWarning(warning);
  // The pod has its own name and credentials, and its kubelet sets its OOM score.
  const args = renderFlags(PROXY_SETTINGS, values, ["kubeconfig", "nodeName", "bindAddress", "oomScoreAdj"]);
  return proxyDaemonSet(
    { image: imageOf(flags), args, admin: values.proxyAdminListen ?? { host: "127.0.0.1", port: 0 } },
    nodeSelector,
  );
}

export function buildController(flags: ManifestFlags): object {
  const { values } = resolveSettings(CONTROLLER_SETTINGS, "", { flags, env: {} });
  const { host = "", port = 0 } = values.controllerListen ?? {};
  if (host !== "127.0.0.1" && !isWildcard(host))
    throw new ConfigError("--controller-listen must be on 127.0.0.1 or 0.0.0.0, for the pod's probes");
  return controllerDeployment({
    image: imageOf(flags),
    args: renderFlags(CONTROLLER_SETTINGS, values),
    admin: { host: "127.0.0.1", port },
  });
}

function hasServers(flags: ManifestFlags): boolean {
  return resolveSettings(MANIFEST_SETTINGS, "", { flags, env: {} }).values.server.length > 0;
}

function requireServers(flags: ManifestFlags): ManifestFlags {
  if (hasServers(flags)) return flags;
  throw new ConfigError("give the apiservers with --server, since a new node's balancer has nobody to ask for them");
}

function imageOf({ image = "" }: ManifestFlags): string {
  if (/^[a-z0-9[][\w.:/@[\]-]*$/i.test(image)) return image;
  throw new ConfigError(
    `give kubemoor's image with --image, as in registry.example.com/kubemoor:1${image && `; ${JSON.stringify(image)} is not one`}`,
  );
}

function balancerOf(flags: ManifestFlags): {
  args: string[];
  listen: string[];
  admin: Endpoint;
  servesClusterIp: boolean;
  folders: BalancerFolders;
} {
  const { kubeconfig, pkiDir, stateDir } = resolveSettings(NODE_LAYOUT_SETTINGS, "", { flags, env: {} }).values;
  const { values } = resolveSettings(BALANCER_SETTINGS, "", { flags: { ...flags, kubeconfig }, env: {} });
  if (!values.adminListen)
    throw new ConfigError("--admin-listen cannot be off: kubemoor status and the probes need it");
  return {
    args: renderFlags(BALANCER_SETTINGS, values),
    listen: socketAddresses(values),
    admin: values.adminListen,
    servesClusterIp: needsNetAdmin(values),
    folders: { kubernetes: dirname(kubeconfig), "kubelet-pki": pkiDir, state: stateDir },
  };
}
