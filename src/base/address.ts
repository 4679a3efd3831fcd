import { isIP, isIPv6 } from "node:net";
import { networkInterfaces } from "node:os";
import ipaddr from "ipaddr.js";
import { ConfigError } from "./errors.js";

export interface Endpoint {
  /** An IP address in its canonical form, or a lower-case DNS name. */
  readonly host: string;
  readonly port: number;
}

export const APISERVER_PORT = 6443;

const HOST_AND_PORT = /^(?:\[(?<bracketed>[^\]]*)\]|(?<plain>[^:[\]]*))(?::(?<port>[^:]*))?$/;
const DNS_NAME = /^(?=.{1,254}$)(?:[a-z0-9_](?:[a-z0-9_-]{0,61}[a-z0-9_])?(?:\.|$))+$/;
/** The resolver would read 10.1 or 010.0.0.1 as some other address. */
const NUMERIC_NAME = /(?:^|\.)(?:\d+|0x[0-9a-f]*)\.?$/;

export function formatEndpoint({ host, port }: Endpoint): string {
  return host.includes(":") ? `[${host}]:${port}` : `${host}:${port}`;
}

/** The one spelling of an IP address, or undefined if `text` is not one. */
export function canonicalIp(text: string): string | undefined {
  return isIP(text) && ipaddr.isValid(text) ? ipaddr.process(text).toString() : undefined;
}

/** Splits a list as people type it: with commas, spaces or both. */
export function splitList(text: string): string[] {
  return text.split(/[\s,]+/).filter((item) => item !== "");
}

/** Reads `host`, `host:port` or `[ipv6]:port`. With a `defaultHost`, it reads `:port` and `port` too. */
export function parseEndpoint(text: string, defaultPort: number, defaultHost?: string): Endpoint {
  const refuse = (why: string): never => {
    throw new ConfigError(`${JSON.stringify(text)} ${why}`);
  };
  if (isIPv6(text) && /[^:]:\d{3,5}$/.test(text)) {
    refuse("may end in a port or not: put brackets around the IPv6 address, as in [fd00::1]:6443");
  }
  const spelled = isIPv6(text) ? `[${text}]` : defaultHost && /^\d+$/.test(text) ? `:${text}` : text;
  const parts =
    HOST_AND_PORT.exec(spelled)?.groups ?? refuse("is not an address: write host, host:port or [ipv6]:port");

  const port = parts.port === undefined ? defaultPort : /^\d+$/.test(parts.port) ? Number(parts.port) : 0;
  if (port < 1 || port > 65535) refuse("has a bad port: use a number from 1 to 65535");

  const name = (parts.bracketed ?? (parts.plain || defaultHost) ?? "").toLowerCase();
  const ip = canonicalIp(name);
  if (ip === undefined && (parts.bracketed !== undefined || !DNS_NAME.test(name) || NUMERIC_NAME.test(name))) {
    refuse("is neither an IP address nor a DNS name");
  }
  return { host: ip ?? name, port };
}

/** Reads an apiserver's address, which may also be written as `https://host:port/`. */
export function parseServer(text: string, defaultPort: number = APISERVER_PORT): Endpoint {
  if (text.includes("@")) throw new ConfigError("a server's address cannot hold a user name or password");
  const [, scheme = "https", authority = "", rest = ""] = /^(?:([a-z]+):\/\/)?([^/?#]*)(.*)$/is.exec(text.trim()) ?? [];
  if (scheme.toLowerCase() !== "https") throw new ConfigError(`${JSON.stringify(text)} must use https://`);
  if (!/^\/*$/.test(rest)) {
    throw new ConfigError(`${JSON.stringify(text)} has a path, which is not supported: give the host and port alone`);
  }
  return parseEndpoint(authority, defaultPort);
}

export function isLoopback(host: string): boolean {
  return host === "localhost" || host === "::1" || (isIP(host) === 4 && host.startsWith("127."));
}

export function isWildcard(host: string): boolean {
  return host === "0.0.0.0" || host === "::";
}

export function isOnThisMachine(ip: string): boolean {
  if (isLoopback(ip)) return true;
  try {
    return Object.values(networkInterfaces()).some((link) => link?.some(({ address }) => canonicalIp(address) === ip));
  } catch {
    // Listing links takes a file descriptor, and a preference is not worth failing for.
    return false;
  }
}

export function distinctEndpoints(endpoints: readonly Endpoint[]): Endpoint[] {
  return [...new Map(endpoints.map((endpoint) => [formatEndpoint(endpoint), endpoint])).values()];
}
