import { parse } from "yaml";
import type { Files } from "../record.js";
import type { Scenario } from "../scenario/scenario.js";

type Values = Readonly<Record<string, string>>;

const ACCESS = { server: "10.0.0.11,api.example.test:443", kubeconfig: "/etc/example/kubeconfig", context: "example" };

/** A value other than the default for every setting. They are only printed: no daemon starts with them. */
const SAMPLES: Readonly<Record<string, Values>> = {
  balancer: {
    ...ACCESS,
    listen: "127.0.0.1:8445",
    serviceIp: "10.96.0.1",
    serviceIpLease: "2m",
    adminListen: "127.0.0.1:8446",
    metricsListen: "0.0.0.0:8447",
    stateDir: "/var/lib/example",
    maxConnections: "500",
    rebalance: "false",
    rebalanceInterval: "20s",
    returnWindow: "10m",
  },
  proxy: {
    ...ACCESS,
    nodeName: "example",
    stateDir: "/var/lib/example",
    clusterCidr: "10.244.0.0/16,fd44::/16",
    detectLocalMode: "BridgeInterface",
    podBridgeInterface: "cni0",
    podInterfaceNamePrefix: "veth",
    masqueradeAll: "true",
    masqueradeBit: "13",
    nodeportAddresses: "10.0.0.0/24",
    bindAddress: "10.0.0.21",
    healthzBindAddress: "0.0.0.0:11256",
    metricsBindAddress: "0.0.0.0:11249",
    proxyAdminListen: "127.0.0.1:8448",
    conntrackMaxPerCore: "1024",
    conntrackMin: "4096",
    conntrackTcpTimeoutEstablished: "12h",
    conntrackTcpTimeoutCloseWait: "30m",
    conntrackTcpBeLiberal: "true",
    conntrackUdpTimeout: "45s",
    conntrackUdpTimeoutStream: "3m",
    oomScoreAdj: "-500",
  },
  controller: {
    ...ACCESS,
    stateDir: "/var/lib/example",
    allowedSubnets: "10.0.0.0/24",
    replicaInterval: "30s",
    leaseDuration: "20s",
    controllerListen: "0.0.0.0:8449",
  },
};

export const DAEMON_NAMES = Object.keys(SAMPLES);

const HOME = "/home/example";
const words = (key: string): string[] => key.split(/(?=[A-Z])/);

/** Each daemon's defaults, and the effect of each flag and variable. The files are what --print-config printed. */
export async function observeSettings(scenario: Scenario): Promise<{ facts: string[]; files: Files }> {
  const facts: string[] = [];
  const files: Record<string, string> = {};
  for (const [daemon, sample] of Object.entries(SAMPLES)) {
    const print = async (source: string, flags: readonly string[], env: Values): Promise<string> => {
      const { stdout } = await scenario.call(`${daemon} --print-config ${flags.join(" ")}`, { env: { HOME, ...env } });
      const settings = Object.entries((parse(stdout) ?? {}) as object);
      facts.push(...settings.map(([key, value]) => `${daemon} ${key} from ${source}: ${JSON.stringify(value)}`));
      return stdout;
    };
    const entries = Object.entries(sample);
    const flags = entries.map(([key, value]) => `--${words(key).join("-").toLowerCase()}=${value}`);
    const variables = entries.map(([key, value]) => [`KUBEMOOR_${words(key).join("_").toUpperCase()}`, value]);
    const [file] = await Promise.all([
      print("flags", flags, {}),
      print("variables", [], Object.fromEntries(variables)),
      print("defaults", [], {}),
    ]);
    files[`${daemon}-config.yaml`] = file;
  }
  return { facts, files };
}
