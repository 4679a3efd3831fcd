// Parses the few facts about a Kubernetes component that only its /metrics has.

export interface ComponentMetrics {
  readonly startedAt: number | undefined;
  readonly gates: Readonly<Record<string, "on" | "off">>;
  /** Each configuration file has the start of its SHA-256 here, or "none". Before 1.34 these hashes are not published. */
  readonly configurations: Readonly<Record<string, string>>;
  readonly leakedNodePorts: number;
}

const CONFIGURATIONS = ["encryption", "authentication", "authorization"];
const HASH_CHARS = 12;

export function readComponentMetrics(text: string): ComponentMetrics {
  const samples = (name: string): { labels: string; value: number }[] =>
    Array.from(text.matchAll(new RegExp(`^${name}(\\{.*\\})? (\\S+)$`, "gm")), ([, labels = "", value]) => ({
      labels,
      value: Number(value),
    }));
  const label = (labels: string = "", name: string): string | undefined =>
    new RegExp(`[{,]${name}="([^"]*)"`).exec(labels)?.[1];
  const hashOf = (kind: string): string | undefined =>
    label(samples(`apiserver_${kind}_config_controller_last_config_info`)[0]?.labels, "hash")
      ?.replace("sha256:", "")
      .slice(0, HASH_CHARS);
  const [started] = samples("process_start_time_seconds");
  return {
    startedAt: started && Math.round(started.value) * 1000,
    gates: Object.fromEntries(
      samples("kubernetes_feature_enabled").map(({ labels, value }) => [label(labels, "name"), value ? "on" : "off"]),
    ),
    configurations: Object.fromEntries(CONFIGURATIONS.map((kind) => [kind, hashOf(kind) ?? "none"])),
    leakedNodePorts:
      samples("apiserver_nodeport_repair_port_errors_total").find(({ labels }) => label(labels, "type") === "leak")
        ?.value ?? 0,
  };
}
