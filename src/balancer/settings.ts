import { DEFAULT_RETURN_WINDOW_MS } from "../apiservers/picker/picker.js";
import type { Endpoint } from "../base/address.js";
import { HOUR, SECOND } from "../base/time/clock.js";
import { formatDuration } from "../base/time/duration.js";
import * as kinds from "../config/kinds.js";
import type { SettingsTable } from "../config/settings.js";
import { BALANCER_ADMIN_PORT, kubeconfigPaths, servers, STATE_DIR_SETTING } from "../kube/settings.js";
import { DEFAULT_REBALANCE_INTERVAL_MS } from "./relay/rebalancer.js";

export interface BalancerSettings {
  readonly server: readonly Endpoint[];
  readonly kubeconfig: readonly string[];
  readonly context: string | undefined;
  readonly listen: readonly Endpoint[];
  /** The Service IP is an address, "auto", or undefined for no rule. */
  readonly serviceIp: string | undefined;
  readonly serviceIpLease: number;
  readonly adminListen: Endpoint | undefined;
  readonly metricsListen: Endpoint | undefined;
  readonly stateDir: string;
  readonly maxConnections: number;
  readonly rebalance: boolean;
  readonly rebalanceInterval: number;
  readonly returnWindow: number;
  readonly virtualAddress: Endpoint | undefined;
  readonly report: boolean;
  readonly reportInterval: number;
}

export const BALANCER_CONFIG_KIND = "BalancerConfiguration";
/** `kubemoor adopt node` writes this file, and the commands that look at a node read it. */
export const NODE_CONFIG_PATH = "/etc/kubemoor/balancer.yaml";

const LISTEN_PORT = 7445;
const METRICS_PORT = 7447;
/** Connections to the virtual address arrive here. */
export const VIRTUAL_LISTENER_PORT = 7444;
/** keepalived asks for these on the admin port. */
export const KEEPALIVED_CHECKS = {
  runs: "/virtual-address",
  takes: "/virtual-address/take",
  keeps: "/virtual-address/keep",
};

export const BALANCER_SETTINGS: SettingsTable<BalancerSettings> = {
  server: {
    kind: servers,
    default: "",
    help: "apiservers to start from; without it, those in the kubeconfig",
  },
  kubeconfig: {
    kind: kubeconfigPaths,
    default: "~/.kube/config",
    alsoFromEnv: "KUBECONFIG",
    help: "the cluster's CA, and credentials to probe and discover with; it may appear later",
  },
  context: { kind: kinds.optionalName, default: "", help: "the kubeconfig's context, if not its current one" },
  listen: {
    kind: kinds.listeners(LISTEN_PORT),
    default: `127.0.0.1:${LISTEN_PORT},[::1]:${LISTEN_PORT}`,
    help: "where clients connect to the balancer",
  },
  serviceIp: {
    kind: kinds.serviceIp,
    default: "off",
    help: "serve the kubernetes ClusterIP from nftables, for the host and pods; auto learns and remembers it",
  },
  serviceIpLease: {
    kind: kinds.duration(3 * SECOND, HOUR),
    default: "1m",
    help: "how long the ClusterIP's rule outranks a service proxy's, once the balancer has stopped",
  },
  adminListen: {
    kind: kinds.optionalListener(BALANCER_ADMIN_PORT, "--metrics-listen"),
    default: `127.0.0.1:${BALANCER_ADMIN_PORT}`,
    help: "the loopback address of /status, /healthz, /readyz and /metrics, or off",
  },
  metricsListen: {
    kind: kinds.optionalListener(METRICS_PORT),
    default: "off",
    help: "an address that serves /metrics alone",
  },
  stateDir: STATE_DIR_SETTING,
  maxConnections: {
    kind: kinds.integer(1, 1_000_000),
    default: "2000",
    help: "the most connections on the listener, and as many on the virtual address",
  },
  rebalance: {
    kind: kinds.onOrOff,
    default: "true",
    help: "close the kubelet's and kube-proxy's connections to bring load back to a recovered replica",
  },
  rebalanceInterval: {
    kind: kinds.duration(SECOND, 24 * HOUR),
    default: formatDuration(DEFAULT_REBALANCE_INTERVAL_MS),
    help: "the least time between two connections that --rebalance closes",
  },
  returnWindow: {
    kind: kinds.duration(SECOND, 24 * HOUR),
    default: formatDuration(DEFAULT_RETURN_WINDOW_MS),
    help: "a fleet's return to a recovered replica is spread over this time",
  },
  virtualAddress: {
    kind: kinds.virtualAddress,
    default: "off",
    help: "also serve this address and port to outside clients, whenever keepalived gives it to this node",
  },
  report: {
    kind: kinds.onOrOff,
    default: "true",
    help: "with a kubelet's credentials, annotate its Node for kubemoor nodes",
  },
  reportInterval: {
    kind: kinds.duration(10 * SECOND, 24 * HOUR),
    default: "1h",
    help: "how often an unchanged report is renewed; a change is reported within a fifth of this",
  },
};

export function needsNetAdmin({ serviceIp, virtualAddress }: BalancerSettings): boolean {
  return serviceIp !== undefined || virtualAddress !== undefined;
}

/** A signal tells a balancer that the virtual address is about to leave, since any user can reach the admin port and only root can signal. */
export const HAND_OVER_SIGNAL = "SIGUSR2";
