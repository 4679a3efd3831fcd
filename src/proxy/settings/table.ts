import { isWildcard } from "../../base/address.js";
import { storedIp } from "../../base/subnet.js";
import { HOUR } from "../../base/time/clock.js";
import * as kinds from "../../config/kinds.js";
import type { SettingKind, SettingsTable } from "../../config/settings.js";
import { ACCESS_SETTINGS, NODE_NAME_SETTING, OPTIONAL_STATE_DIR_SETTING } from "../../kube/settings.js";
import { nodePortAddresses } from "./nodeport-addresses.js";
import { DETECT_LOCAL_MODES, type ProxySettings } from "./settings.js";

export const PROXY_CONFIG_KIND = "ProxyConfiguration";

export const HEALTH_PORT = 10256;
export const METRICS_PORT = 10249;
const ADMIN_PORT = 7448;

const entries = kinds.integer(0, 2 ** 31 - 1);
const flowTimeout = kinds.duration(0, 30 * 24 * HOUR);

const ownAddress: SettingKind<string | undefined> = {
  placeholder: "ip",
  parse([text = ""]) {
    const ip = storedIp(text || "::") ?? kinds.refuse(`"${text}" is not an IP address`);
    return isWildcard(ip) ? undefined : ip;
  },
  show: (ip) => ip ?? "",
};

/** Where kube-proxy has the same setting, the flag has the same name. */
export const PROXY_SETTINGS: SettingsTable<ProxySettings> = {
  ...ACCESS_SETTINGS,
  server: { ...ACCESS_SETTINGS.server, alsoFromFlag: "master" },
  nodeName: NODE_NAME_SETTING,
  stateDir: OPTIONAL_STATE_DIR_SETTING,
  clusterCidr: { kind: kinds.subnets, default: "", help: "the pods' subnets, for ClusterCIDR mode" },
  detectLocalMode: {
    kind: kinds.oneOf(DETECT_LOCAL_MODES),
    default: "ClusterCIDR",
    help: "how a packet from a pod is recognised",
  },
  podBridgeInterface: { kind: kinds.linkName, default: "", help: "the pods' bridge, for BridgeInterface mode" },
  podInterfaceNamePrefix: {
    kind: kinds.linkName,
    default: "",
    help: "the prefix of the pods' interface names, for InterfaceNamePrefix mode",
  },
  masqueradeAll: { kind: kinds.onOrOff, default: "false", help: "masquerade pods' connections to ClusterIPs too" },
  masqueradeBit: {
    kind: kinds.integer(0, 31),
    default: "14",
    alsoFromFlag: "iptablesMasqueradeBit",
    help: "the bit of the packet mark that asks for masquerading",
  },
  nodeportAddresses: {
    kind: nodePortAddresses,
    default: "primary",
    help: "which of this machine's addresses serve NodePorts; primary is the Node's own, and localhost adds loopback, for TCP",
  },
  externalIps: {
    kind: kinds.onOrOff,
    default: "true",
    help: "serve spec.externalIPs, with which a Service can take any address",
  },
  dropUnallocated: {
    kind: kinds.onOrOff,
    default: "true",
    help: "drop connections to addresses in a ServiceCIDR that no Service has",
  },
  bindAddress: { kind: ownAddress, default: "", help: "the node's primary address, if not the one on its Node" },
  healthzBindAddress: {
    kind: kinds.optionalListener(HEALTH_PORT),
    default: `0.0.0.0:${HEALTH_PORT}`,
    help: "the address of /healthz and /livez, or off",
  },
  metricsBindAddress: {
    kind: kinds.optionalListener(METRICS_PORT),
    default: `127.0.0.1:${METRICS_PORT}`,
    help: "the address of /metrics, or off",
  },
  proxyAdminListen: {
    kind: kinds.optionalListener(ADMIN_PORT, "--metrics-bind-address"),
    default: `127.0.0.1:${ADMIN_PORT}`,
    help: "the loopback address of the proxy's /status and /readyz, or off",
  },
  conntrackMaxPerCore: {
    kind: entries,
    default: "32768",
    help: "conntrack entries for each CPU core; 0 leaves nf_conntrack_max unchanged",
  },
  conntrackMin: { kind: entries, default: "131072", help: "the lowest nf_conntrack_max to set, however few the cores" },
  conntrackTcpTimeoutEstablished: {
    kind: flowTimeout,
    default: "24h",
    help: "conntrack's timeout for an idle TCP connection; 0 leaves it unchanged",
  },
  conntrackTcpTimeoutCloseWait: {
    kind: flowTimeout,
    default: "1h",
    help: "conntrack's timeout for a TCP connection in CLOSE_WAIT; 0 leaves it unchanged",
  },
  conntrackTcpBeLiberal: { kind: kinds.onOrOff, default: "false", help: "accept TCP packets outside the window" },
  conntrackUdpTimeout: {
    kind: flowTimeout,
    default: "0s",
    help: "conntrack's timeout for an unanswered UDP flow; 0 leaves it unchanged",
  },
  conntrackUdpTimeoutStream: {
    kind: flowTimeout,
    default: "0s",
    help: "conntrack's timeout for an answered UDP flow; 0 leaves it unchanged",
  },
  oomScoreAdj: {
    kind: kinds.integer(-1000, 1000),
    default: "-999",
    help: "this process's oom_score_adj; 0 leaves it unchanged",
  },
};
