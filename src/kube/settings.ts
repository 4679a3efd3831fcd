// The settings that several daemons and commands share.
import { hostname } from "node:os";
import { MAX_REPLICAS } from "../apiservers/discovery/membership.js";
import { distinctEndpoints, type Endpoint, formatEndpoint, parseServer, splitList } from "../base/address.js";
import * as kinds from "../config/kinds.js";
import { absolutePath, refuse } from "../config/kinds.js";
import type { Setting, SettingKind, SettingsTable } from "../config/settings.js";
import { splitKubeconfigPaths } from "../kubeconfig/default-paths.js";

export interface Access {
  readonly server: readonly Endpoint[];
  /** None means kubectl's default, or else the pod's service account. */
  readonly kubeconfig: readonly string[];
  readonly context: string | undefined;
  readonly balancerAdminListen: Endpoint | undefined;
}

export const BALANCER_ADMIN_PORT = 7446;

export const servers: SettingKind<readonly Endpoint[]> = {
  placeholder: "host:port",
  isList: true,
  parse(texts) {
    const all = distinctEndpoints(texts.flatMap(splitList).map((text) => parseServer(text)));
    return all.length <= MAX_REPLICAS ? all : refuse(`${all.length} servers are over the limit of ${MAX_REPLICAS}`);
  },
  show: (all) => all.map(formatEndpoint),
};

export const kubeconfigPaths: SettingKind<readonly string[]> = {
  placeholder: "file",
  isList: true,
  parse(texts, baseDir) {
    const paths = texts.flatMap(splitKubeconfigPaths).map((path) => absolutePath(path, baseDir));
    return paths.length > 0 ? paths : refuse("give a path");
  },
  show: (paths) => paths,
};

/** With none, the library's own search applies. */
const optionalKubeconfigPaths: SettingKind<readonly string[]> = {
  ...kubeconfigPaths,
  parse: (texts, baseDir) => (texts.join("") === "" ? [] : kubeconfigPaths.parse(texts, baseDir)),
};

/** The settings of every command that calls the API as a client. */
export const ACCESS_SETTINGS: SettingsTable<Access> = {
  server: { kind: servers, default: "", help: "apiservers to start from; without it, those in the kubeconfig" },
  kubeconfig: {
    kind: optionalKubeconfigPaths,
    default: "",
    help: "the cluster's CA and credentials; without it, $KUBECONFIG, ~/.kube/config or the pod's service account",
  },
  context: { kind: kinds.optionalName, default: "", help: "the kubeconfig's context, if not its current one" },
  balancerAdminListen: {
    kind: kinds.optionalListener(BALANCER_ADMIN_PORT),
    default: `127.0.0.1:${BALANCER_ADMIN_PORT}`,
    help: "the admin port of this node's balancer, which is asked for apiservers while no known one answers; or off",
  },
};

export const OPTIONAL_STATE_DIR_SETTING: Setting<string | undefined> = {
  kind: kinds.optionalPath("dir"),
  default: "",
  help: "a folder of its own in which to remember the replicas, in case every seed is dead at the next start",
};

export const STATE_DIR_SETTING: Setting<string> = {
  kind: kinds.folder,
  default: "/var/lib/kubemoor",
  help: "where replicas are remembered across reboots",
};

export const NODE_NAME_SETTING: Setting<string> = {
  kind: kinds.nodeName,
  get default() {
    // A hostname that no Node could have is no error if a name is given.
    return hostname().replace(/[^a-z0-9.-]|^[.-]|[.-]$/gi, "0");
  },
  alsoFromFlag: "hostnameOverride",
  help: "this machine's Node",
};
