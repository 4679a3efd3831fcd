// A real Prometheus, with the scrape configuration and the alert rules that kubemoor ships.
import { readFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { parse, stringify } from "yaml";
import type { KubeadmCluster } from "../kubeadm/cluster.js";

const ADDRESS = "127.0.0.1:9090";

export interface Series {
  readonly metric: Readonly<Record<string, string>>;
  readonly values: readonly (readonly [time: number, value: string])[];
}

export class Prometheus {
  private readonly startedAt = Math.floor(Date.now() / 1000);

  /** It runs on the hub, so it is given a kubeconfig where a pod would have its service account. */
  constructor(cluster: KubeadmCluster, kubeconfig: string) {
    const shipped: { scrape_configs: { kubernetes_sd_configs: object[] }[] } = parse(
      readFileSync("deploy/scrape.yaml", "utf8"),
    );
    for (const each of shipped.scrape_configs.flatMap((job) => job.kubernetes_sd_configs))
      Object.assign(each, { kubeconfig_file: kubeconfig });
    const global = { scrape_interval: "2s", evaluation_interval: "2s" };
    const config = cluster.writeFile(
      "prometheus.yaml",
      stringify({ global, rule_files: [resolve("deploy/alerts.yaml")], ...shipped }),
    );
    const { hub, dir } = cluster.network;
    hub.spawn([
      process.env.PROMETHEUS ?? "prometheus",
      `--config.file=${config}`,
      `--storage.tsdb.path=${join(dir, "prometheus")}`,
      `--web.listen-address=${ADDRESS}`,
    ]);
  }

  /** Evaluates `query` at each second since the start. */
  async query(query: string): Promise<Series[]> {
    const range = { query, start: String(this.startedAt), end: String(Date.now() / 1000), step: "1" };
    const response = await fetch(`http://${ADDRESS}/api/v1/query_range?${new URLSearchParams(range)}`);
    if (!response.ok) throw new Error(`Prometheus refused ${query}: ${await response.text()}`);
    return ((await response.json()) as { data: { result: Series[] } }).data.result;
  }
}
