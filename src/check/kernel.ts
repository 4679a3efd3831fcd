// Whether this machine can hold kubemoor's rules, and will let their traffic through.
import { existsSync } from "node:fs";
import { release } from "node:os";
import { messageOf } from "../base/errors.js";
import { hasRoute } from "../kernel/route.js";
import { MissingToolError, run } from "../kernel/run.js";
import { findLeftovers, isKubeProxyRunning } from "../proxy/kube-proxy-leftovers.js";
import { dryRunRules } from "../proxy/nftables/dry-run.js";
import { type Check, clusterIpOf, failed, notChecked, ok, todo, withCluster } from "./types.js";

const LEAST_KERNEL = "5.13";
const LEAST_NFT = "1.0.6";

const isOlder = (version: string, than: string): boolean => version.localeCompare(than, "en", { numeric: true }) < 0;

export const kernel: Check = {
  id: "kernel",
  async run() {
    if (isOlder(release(), LEAST_KERNEL))
      return failed(`Linux ${release()} is too old for the proxy`, `Use Linux ${LEAST_KERNEL} or later.`);
    try {
      const version = /v(\S+)/.exec(await run("nft", ["--version"]))?.[1] ?? "";
      if (isOlder(version, LEAST_NFT))
        return todo(`nft ${version} is older than ${LEAST_NFT}`, "Run the proxy from its image, which has its own.");
      await run("conntrack", ["--version"]);
      await dryRunRules();
      return ok(`Linux ${release()} and nft ${version} take the proxy's rules`);
    } catch (error) {
      if (error instanceof MissingToolError)
        return todo(
          messageOf(error),
          "The image has its own, but --service-ip and kubemoor cleanup need it on the host.",
        );
      return messageOf(error).includes("needs CAP_")
        ? notChecked(messageOf(error))
        : failed(messageOf(error), "Load the kernel's nf_tables, nft_nat, nft_numgen, nft_fib and nft_reject modules.");
    }
  },
};

export const ports: Check = {
  id: "ports",
  async run({ ports: wanted, balancer, proxy }) {
    const listeners = (await run("ss", ["-Hltnp"])).split("\n");
    // Those of a daemon that runs are its own, and its status says if one is not.
    const lost = [...(balancer?.problems ?? []), ...(proxy?.problems ?? [])]
      .filter(({ topic }) => topic.startsWith("port "))
      .map(({ topic }) => Number(topic.split(":").at(-1)));
    const needed = [...(balancer ? [] : wanted.balancer), ...(proxy ? [] : wanted.proxy)].map(({ port }) => port);
    const taken = [...new Set([...needed, ...lost])].flatMap((port) => {
      const line = listeners.find((each) => each.split(/\s+/)[3]?.endsWith(`:${port}`));
      const holder = line && (/\(\("([^"]+)"/.exec(line)?.[1] ?? "another program");
      // The proxy waits for kube-proxy's, and systemd holds the balancer's for it.
      return holder && holder !== "kube-proxy" && holder !== "systemd" ? [`${port} is held by ${holder}`] : [];
    });
    return taken.length > 0
      ? failed(taken.join(", "), "Stop that program, or give kubemoor other ports.")
      : ok("none is held by another program");
  },
};

export const route = withCluster("route", async (cluster) => {
  const host = clusterIpOf(cluster);
  if (!host) return notChecked("the kubernetes Service cannot be read");
  if (await hasRoute({ host, port: 443 })) return ok(`there is a route to ${host}`);
  return failed(
    `there is no route to ${host}, so programs on this host fail before any rule applies`,
    "Add a default route, or one for the Service range on any link.",
  );
});

export const forwarding: Check = {
  id: "forwarding",
  async run() {
    const chains = await run("nft", ["list", "chains"]);
    const legacy = existsSync("/proc/net/ip_tables_names") ? await run("iptables-legacy-save", []).catch(() => "") : "";
    const dropping = [
      ...chains
        .split(/^(?=table )/m)
        .flatMap((table) => (/hook forward .*policy drop/.test(table) ? [table.split(" {")[0]] : [])),
      ...(/^:FORWARD DROP/m.test(legacy) ? ["iptables-legacy"] : []),
    ];
    if (dropping.length === 0) return ok("no forward chain drops by default");
    const detail = `${dropping.join(", ")} drops forwarded packets by default`;
    const remedy =
      "The proxy opens no firewall: accept them there, as with iptables -A FORWARD -m conntrack --ctstate DNAT -j ACCEPT.";
    return /KUBE-FORWARD/.test(chains + legacy)
      ? failed(`${detail}, and kube-proxy makes the exception`, remedy)
      : todo(detail, remedy);
  },
};

export const otherProxy: Check = {
  id: "service-proxy",
  async run({ proxy }) {
    if (proxy && !(proxy.synced && proxy.healthy))
      return failed("kubemoor's proxy is not in sync", "See kubemoor status proxy.");
    if (isKubeProxyRunning())
      return proxy
        ? todo("kube-proxy runs beside kubemoor's proxy", "Stop it, and run kubemoor cleanup kube-proxy.")
        : todo("kube-proxy serves this node", "Apply kubemoor manifests to replace it, or keep it.");
    const leftovers = (await findLeftovers()).map(({ what }) => what.split(";")[0]).join(", ");
    if (leftovers)
      return proxy
        ? failed(`kube-proxy left ${leftovers}`, "Run kubemoor cleanup kube-proxy.")
        : failed("only kube-proxy's stale rules serve this node", "Start one of the two proxies.");
    const [, link] =
      /^\d+: (cilium_host|bpfin\.cali|kube-dummy-if|antrea-gw0|ovn-k8s-mp0)/m.exec(await run("ip", ["-o", "link"])) ??
      [];
    if (link)
      return todo(
        `the link ${link} belongs to a CNI that may proxy Services itself`,
        "Run only one: turn that off, or do without kubemoor's proxy.",
      );
    return proxy ? ok("only kubemoor's runs") : todo("none runs", "Apply kubemoor manifests.");
  },
};
