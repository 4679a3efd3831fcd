// Decides whether a proxy applies, by client-go's rules and for the kubeconfig's own server. The replicas follow that one
// decision, since nobody has listed their addresses in NO_PROXY.
import { isIP } from "node:net";
import { canonicalIp, type Endpoint, isLoopback } from "../base/address.js";
import { ForwardProxy } from "../base/forward-proxy.js";
import { canonicalSubnet, inAnySubnet } from "../base/subnet.js";
import type { Context } from "./load.js";

type Environment = Readonly<Record<string, string | undefined>>;

const SCHEMES = ["http:", "https:", "socks5:", "socks5h:"];

export const PROXY_URL_UNUSED = "the kubeconfig's proxy-url has no effect: a node always dials the apiservers directly";

export function proxyFor(
  { server, proxyUrl }: Pick<Context, "server" | "proxyUrl">,
  env: Environment,
): ForwardProxy | undefined {
  if (proxyUrl) return new ForwardProxy(new URL(proxyUrl), "proxy-url");
  const name = proxyVariableIn(env);
  const text = env[name ?? ""] ?? "";
  const url = parseProxyUrl(text.includes("://") ? text : `http://${text}`);
  return name && url && !isExempt(server, env.NO_PROXY || env.no_proxy || "") ? new ForwardProxy(url, name) : undefined;
}

export function parseProxyUrl(text: string): URL | undefined {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  return url?.hostname && SCHEMES.includes(url.protocol) ? url : undefined;
}

/** Returns a warning if a program that dials directly has been given a proxy. */
export function whyProxyIsUnused(env: Environment, program: string): string[] {
  const name = proxyVariableIn(env);
  return name ? [`${name} has no effect: kubemoor ${program} always dials the apiservers directly`] : [];
}

function proxyVariableIn(env: Environment): string | undefined {
  return ["HTTPS_PROXY", "https_proxy"].find((name) => env[name]);
}

function isExempt({ host, port }: Endpoint, noProxy: string): boolean {
  if (isLoopback(host)) return true;
  return noProxy
    .toLowerCase()
    .split(",")
    .some((untrimmed) => {
      const entry = untrimmed.trim();
      const subnet = canonicalSubnet(entry);
      if (entry === "*" || subnet) return !subnet || (isIP(host) > 0 && inAnySubnet(host, [subnet]));
      const [, bracketed, plain, onlyPort] = /^(?:\[(.*)\]|([^:]*)):(\d+)$/.exec(entry) ?? [];
      const name = (bracketed ?? plain ?? entry).replace(/^\*\./, ".");
      if (name === "" || (onlyPort && Number(onlyPort) !== port)) return false;
      if (isIP(name) || isIP(host)) return canonicalIp(name) === host;
      // A leading dot leaves out the domain itself.
      return host === name || host.endsWith(name.startsWith(".") ? name : `.${name}`);
    });
}
