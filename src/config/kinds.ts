// The kinds of value that settings take.
import { isIP } from "node:net";
import { homedir } from "node:os";
import { resolve } from "node:path";
import {
  canonicalIp,
  distinctEndpoints,
  type Endpoint,
  formatEndpoint,
  isLoopback,
  isWildcard,
  parseEndpoint,
  parseServer,
  splitList,
} from "../base/address.js";
import { ConfigError } from "../base/errors.js";
import { canonicalSubnet } from "../base/subnet.js";
import { formatDuration, parseDuration } from "../base/time/duration.js";
import type { SettingKind } from "./settings.js";

const OFF = /^(|off|false|no|none)$/i;
const LOOPBACK = "127.0.0.1";

export function refuse(why: string): never {
  throw new ConfigError(why);
}

/** No shell expands a ~ in a config file or a systemd unit. */
export function absolutePath(path: string, baseDir: string): string {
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

export const listeners = (defaultPort: number): SettingKind<readonly Endpoint[]> => ({
  placeholder: "ip:port",
  isList: true,
  parse(texts) {
    const all = distinctEndpoints(texts.flatMap(splitList).map((text) => parseListener(text, defaultPort)));
    return all.length > 0 ? all : refuse("give at least one address");
  },
  show: (all) => all.map(formatEndpoint),
});

/** With a `metricsFlag` to point to instead, it takes only loopback addresses. */
export const optionalListener = (defaultPort: number, metricsFlag?: string): SettingKind<Endpoint | undefined> => ({
  placeholder: "ip:port",
  parse([text = ""]) {
    if (OFF.test(text)) return undefined;
    const endpoint = parseListener(text, defaultPort);
    if (!metricsFlag || isLoopback(endpoint.host)) return endpoint;
    return refuse(`"${text}" is not a loopback address; ${metricsFlag} offers the metrics to other machines`);
  },
  show: (endpoint) => (endpoint ? formatEndpoint(endpoint) : "off"),
});

export const virtualAddress: SettingKind<Endpoint | undefined> = {
  placeholder: "ip:port",
  parse([text = ""]) {
    if (OFF.test(text)) return undefined;
    const endpoint = parseServer(text);
    const { host } = endpoint;
    if (isIP(host) && !isLoopback(host) && !isWildcard(host) && !host.includes("%")) return endpoint;
    return refuse(`"${text}" must be an IP address that other machines can reach, such as 10.0.0.5 or 10.0.0.5:443`);
  },
  show: (endpoint) => (endpoint ? formatEndpoint(endpoint) : "off"),
};

export const serviceIp: SettingKind<string | undefined> = {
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

export const folder: SettingKind<string> = {
  placeholder: "dir",
  parse: ([text], baseDir) => (text ? absolutePath(text, baseDir) : refuse("give a path")),
  show: (path) => path,
};

/** A plain path names a place on another machine, and is written into a unit or a pod, which would act on other characters. */
export const plainPath: SettingKind<string> = {
  placeholder: "path",
  parse: ([text = ""]) =>
    /^(\/[\w.@+-]+)+\/?$/.test(text)
      ? resolve(text)
      : refuse(`${JSON.stringify(text)} is not an absolute path of letters, digits and . _ - + @`),
  show: (path) => path,
};

export const optionalPath = (placeholder: string): SettingKind<string | undefined> => ({
  placeholder,
  parse: ([text], baseDir) => (text ? absolutePath(text, baseDir) : undefined),
  show: (path) => path ?? "",
});

export const optionalName: SettingKind<string | undefined> = {
  placeholder: "name",
  parse: ([text]) => text || undefined,
  show: (name) => name ?? "",
};

export const onOrOff: SettingKind<boolean> = {
  placeholder: "true|false",
  isSwitch: true,
  parse([text = ""]) {
    if (/^(true|on|yes|1)$/i.test(text)) return true;
    return /^(false|off|no|0)$/i.test(text) ? false : refuse(`"${text}" is neither true nor false`);
  },
  show: (value) => value,
};

export const integer = (min: number, max: number): SettingKind<number> => ({
  placeholder: "number",
  parse([text = ""]) {
    const value = /^-?\d+$/.test(text) ? Number(text) : NaN;
    return value >= min && value <= max ? value : refuse(`"${text}" is not a whole number from ${min} to ${max}`);
  },
  show: (value) => value,
});

export const oneOf = <T extends string>(choices: readonly T[]): SettingKind<T> => ({
  placeholder: choices.join("|"),
  parse: ([text = ""]) =>
    choices.find((choice) => choice.toLowerCase() === text.toLowerCase()) ??
    refuse(`"${text}" is not one of ${choices.join(", ")}`),
  show: (choice) => choice,
});

export const subnets: SettingKind<readonly string[]> = {
  placeholder: "subnet",
  isList: true,
  parse: (texts) =>
    texts
      .flatMap(splitList)
      .map((text) => canonicalSubnet(text) ?? refuse(`"${text}" is not a subnet, such as 10.244.0.0/16 or fd00::/48`)),
  show: (all) => all,
};

export const nodeName: SettingKind<string> = {
  placeholder: "name",
  parse([text = ""]) {
    // As the kubelet does to its hostname.
    const name = text.toLowerCase();
    return /^(?=.{1,253}$)[a-z0-9]([a-z0-9.-]*[a-z0-9])?$/.test(name)
      ? name
      : refuse(`"${text}" cannot be a Node's name`);
  },
  show: (name) => name,
};

export const linkName: SettingKind<string | undefined> = {
  placeholder: "name",
  parse: ([text = ""]) =>
    /^[\w.-]{0,15}$/.test(text)
      ? text || undefined
      : refuse(`"${text}" is not a link's name: give at most 15 letters, digits, dots, dashes or underscores`),
  show: (name) => name ?? "",
};

export const duration = (minMs: number, maxMs: number): SettingKind<number> => ({
  placeholder: "duration",
  parse([text = ""]) {
    const ms = text === "0" ? 0 : parseDuration(text);
    return ms >= minMs && ms <= maxMs
      ? ms
      : refuse(`${text} is not between ${formatDuration(minMs)} and ${formatDuration(maxMs)}`);
  },
  show: formatDuration,
});
