/** The table maps each flag to its KubeProxyConfiguration field. MODE stands for the section that the proxy mode reads. */
const KUBE_PROXY_FIELDS: Readonly<Record<string, string>> = {
  "bind-address": "bindAddress",
  "cluster-cidr": "clusterCIDR",
  "conntrack-max-per-core": "conntrack.maxPerCore",
  "conntrack-min": "conntrack.min",
  "conntrack-tcp-be-liberal": "conntrack.tcpBeLiberal",
  "conntrack-tcp-timeout-close-wait": "conntrack.tcpCloseWaitTimeout",
  "conntrack-tcp-timeout-established": "conntrack.tcpEstablishedTimeout",
  "conntrack-udp-timeout": "conntrack.udpTimeout",
  "conntrack-udp-timeout-stream": "conntrack.udpStreamTimeout",
  "detect-local-mode": "detectLocalMode",
  "external-ips": "featureGates.AllowServiceExternalIPs",
  "feature-gates": "featureGates",
  "healthz-bind-address": "healthzBindAddress",
  "hostname-override": "hostnameOverride",
  "iptables-masquerade-bit": "MODE.masqueradeBit",
  kubeconfig: "clientConnection.kubeconfig",
  "masquerade-all": "MODE.masqueradeAll",
  "metrics-bind-address": "metricsBindAddress",
  "nodeport-addresses": "nodePortAddresses",
  "oom-score-adj": "oomScoreAdj",
  "pod-bridge-interface": "detectLocal.bridgeInterface",
  "pod-interface-name-prefix": "detectLocal.interfaceNamePrefix",
  "proxy-mode": "mode",
};

export function fieldBehind(flag: string, mode: unknown): string | undefined {
  const field = Object.hasOwn(KUBE_PROXY_FIELDS, flag) ? KUBE_PROXY_FIELDS[flag] : undefined;
  return field?.replace("MODE", mode === "nftables" ? mode : "iptables");
}
