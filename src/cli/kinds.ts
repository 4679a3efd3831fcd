// The kinds of value that settings take.
import { isIP } from "node:net";
import { homedir } from "node:os";
import { resolve } from "node:path";
import {
  canonicalIp,
  type Endpoint,
  formatEndpoint,
  isLoopback,
  isWildcard,
  parseEndpoint,
  parseServer,
  splitList,
} from "../base/address.js";
import { formatDuration, parseDuration } from "../base/duration.js";
import { ConfigError } from "../base/errors.js";
import { splitKubeconfigPaths } from "../kubeconfig/load.js";
import { MAX_REPLICAS } from "../uplink/roster.js";
import type { Kind } from "./settings.js";

const OFF = /^(|off|false|no|none)$/i;
const LOOPBACK = "127.0.0.1";

function refuse(why: string): never {
  throw new ConfigError(why);
}

function distinct(endpoints: readonly Endpoint[]): Endpoint[] {
  return [...new Map(endpoints.map((endpoint) => [formatEndpoint(endpoint), endpoint])).values()];
}

/** No shell expands a ~ in a config file or a systemd unit. */
function absolute(path: string, baseDir: string): string {
  return resolve(baseDir, path.replace(/^~(?=\/|$)/, homedir));
}

function parseListener(text: string, defaultPort: number): Endpoint {
  // In Go programs ":7445" means every address, and a guess either way would surprise someone.
  if (/^:\d+$/.test(text))
    refuse(`"${text}" names no address: write ${LOOPBACK}${text}, or 0.0.0.0${text} for every address`);
  const { host, port } = parseEndpoint(text, defaultPort, LOOPBACK);
  if (host === "localhost") return { host: LOOPBACK, port };
  return isIP(host) ? { host, port } : refuse(`"${text}" must be an IP address of this machine`);
}

export const servers: Kind<readonly Endpoint[]> = {
  placeholder: "host:port",
  isList: true,
  parse(texts) {
    const all = distinct(texts.flatMap(splitList).map((text) => parseServer(text)));
    return all.length <= MAX_REPLICAS ? all : refuse(`${all.length} servers are over the limit of ${MAX_REPLICAS}`);
  },
  show: (all) => all.map(formatEndpoint),
};

export const listeners = (defaultPort: number): Kind<readonly Endpoint[]> => ({
  placeholder: "ip:port",
  isList: true,
  parse(texts) {
    const all = distinct(texts.flatMap(splitList).map((text) => parseListener(text, defaultPort)));
    return all.length > 0 ? all : refuse("give at least one address");
  },
  show: (all) => all.map(formatEndpoint),
});

export const optionalListener = (defaultPort: number, reach: "loopback" | "anywhere"): Kind<Endpoint | undefined> => ({
  placeholder: "ip:port",
  parse([text = ""]) {
    if (OFF.test(text)) return undefined;
    const endpoint = parseListener(text, defaultPort);
    if (reach === "anywhere" || isLoopback(endpoint.host)) return endpoint;
    return refuse(`"${text}" is not a loopback address; --metrics-listen offers the metrics to other machines`);
  },
  show: (endpoint) => (endpoint ? formatEndpoint(endpoint) : "off"),
});

export const serviceIp: Kind<string | undefined> = {
  placeholder: "ip|auto",
  parse([text = ""]) {
    if (OFF.test(text)) return undefined;
    if (text.toLowerCase() === "auto") return "auto";
    const ip = canonicalIp(text.replace(/^\[(.*)\]$/, "$1"));
    if (ip && !isLoopback(ip) && !isWildcard(ip) && !ip.includes("%")) return ip;
    return refuse(
      `"${text}" is not a ClusterIP: give the kubernetes Service's one address, such as 10.96.0.1, or auto`,
    );
  },
  show: (value) => value ?? "off",
};

export const kubeconfigPaths: Kind<readonly string[]> = {
  placeholder: "file",
  isList: true,
  parse(texts, baseDir) {
    const paths = texts.flatMap(splitKubeconfigPaths).map((path) => absolute(path, baseDir));
    return paths.length > 0 ? paths : refuse("give a path");
  },
  show: (paths) => paths,
};

export const folder: Kind<string> = {
  placeholder: "dir",
  parse: ([text], baseDir) => (text ? absolute(text, baseDir) : refuse("give a path")),
  show: (path) => path,
};

export const optionalName: Kind<string | undefined> = {
  placeholder: "name",
  parse: ([text]) => text || undefined,
  show: (name) => name ?? "",
};

export const onOrOff: Kind<boolean> = {
  placeholder: "true|false",
  isSwitch: true,
  parse([text = ""]) {
    if (/^(true|on|yes|1)$/i.test(text)) return true;
    return /^(false|off|no|0)$/i.test(text) ? false : refuse(`"${text}" is neither true nor false`);
  },
  show: (value) => value,
};

export const count = (max: number): Kind<number> => ({
  placeholder: "number",
  parse([text = ""]) {
    const value = /^\d+$/.test(text) ? Number(text) : 0;
    return value >= 1 && value <= max ? value : refuse(`"${text}" is not a whole number from 1 to ${max}`);
  },
  show: (value) => value,
});

export const duration = (minMs: number, maxMs: number): Kind<number> => ({
  placeholder: "duration",
  parse([text = ""]) {
    const ms = parseDuration(text);
    return ms >= minMs && ms <= maxMs
      ? ms
      : refuse(`${text} is not between ${formatDuration(minMs)} and ${formatDuration(maxMs)}`);
  },
  show: formatDuration,
});
