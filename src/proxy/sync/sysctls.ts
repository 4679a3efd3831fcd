// Sets the sysctls that kube-proxy sets. Services work without them, so failing to set one is only a warning.
import { readFileSync } from "node:fs";
import { readFile, writeFile } from "node:fs/promises";
import { cpus } from "node:os";
import { codeOf, messageOf } from "../../base/errors.js";
import { SECOND } from "../../base/time/clock.js";
import type { Log } from "../../daemon/log.js";
import { loadConntrackModule } from "../../kernel/conntrack.js";
import type { ProxySettings } from "../settings/settings.js";

const NETFILTER = "/proc/sys/net/netfilter";
const HASH_SIZE = "/sys/module/nf_conntrack/parameters/hashsize";
/** kube-proxy has the same cap: on a machine with hundreds of cores the conntrack table would otherwise take gigabytes. */
const MAX_ENTRIES = 1024 * 1024;
const ENTRIES_PER_BUCKET = 4;

/** kube-proxy's iptables mode turns this sysctl on if it serves NodePorts on 127.0.0.1, and cannot serve them without it. */
export function routesLoopback(): boolean {
  return Number(readFileSync("/proc/sys/net/ipv4/conf/all/route_localnet", "utf8")) !== 0;
}

/** Sets the sysctls before any rule exists, as the init container does. */
export async function tuneAhead(settings: ProxySettings, log: Log): Promise<void> {
  // If the module cannot be loaded, each sysctl fails with its own warning.
  await loadConntrackModule().catch(() => {});
  await tune(settings, log);
}

/** Call this once the rules are written, since they load nf_conntrack, which these sysctls belong to. */
export async function tune(settings: ProxySettings, log: Log): Promise<void> {
  /** Resolves to whether it changed the sysctl. A value of 0 leaves the sysctl alone. */
  const set = async (path: string, value: number, only: "raise" | "change" = "change"): Promise<boolean> => {
    try {
      const current = value === 0 ? 0 : Number(await readFile(path, "utf8"));
      if (current === value || (only === "raise" && current > value)) return false;
      await writeFile(path, String(value));
      return true;
    } catch (error) {
      log.warn(
        { path, value },
        `cannot set ${path} to ${value} (${codeOf(error) ?? messageOf(error)}); set it on the host`,
      );
      return false;
    }
  };
  const timeouts = {
    tcp_timeout_established: settings.conntrackTcpTimeoutEstablished,
    tcp_timeout_close_wait: settings.conntrackTcpTimeoutCloseWait,
    udp_timeout: settings.conntrackUdpTimeout,
    udp_timeout_stream: settings.conntrackUdpTimeoutStream,
  };
  for (const [name, ms] of Object.entries(timeouts))
    await set(`${NETFILTER}/nf_conntrack_${name}`, Math.ceil(ms / SECOND));
  await set(`${NETFILTER}/nf_conntrack_tcp_be_liberal`, Number(settings.conntrackTcpBeLiberal));
  await set("/proc/self/oom_score_adj", settings.oomScoreAdj);

  const { conntrackMaxPerCore: perCore, conntrackMin: least } = settings;
  const entries = perCore === 0 ? 0 : Math.max(least, Math.min(perCore * cpus().length, MAX_ENTRIES));
  // hashsize is the whole machine's, so it is left alone where nf_conntrack_max cannot be set, as in a network namespace.
  if (await set(`${NETFILTER}/nf_conntrack_max`, entries, "raise"))
    await set(HASH_SIZE, Math.ceil(entries / ENTRIES_PER_BUCKET), "raise");
}
