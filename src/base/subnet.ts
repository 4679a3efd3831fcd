import { isIP } from "node:net";
import { networkInterfaces } from "node:os";
import ipaddr from "ipaddr.js";
import { canonicalIp } from "./address.js";

export type Family = 4 | 6;
export const FAMILIES: readonly Family[] = [4, 6];

/** The address or subnet must already be canonical. */
export function familyOf(ip: string): Family {
  return ip.includes(":") ? 6 : 4;
}

export function familiesOf(ips: readonly string[]): Family[] {
  return FAMILIES.filter((family) => ips.some((ip) => familyOf(ip) === family));
}

/** The one spelling of an address in an API object. Old objects may have leading zeros, which Kubernetes reads as decimal. */
export function storedIp(text: string): string | undefined {
  if (isIP(text) === 4) return text;
  return text.includes("%") ? undefined : canonicalIp(text.includes(":") ? text : text.replace(/\b0+(?=\d)/g, ""));
}

/** The one spelling of a subnet, with the host's bits cleared, or undefined if `text` is not one. */
export function canonicalSubnet(text: string): string | undefined {
  const [, address = "", length] = /^([^/]+)\/(\d{1,3})$/.exec(text.trim()) ?? [];
  const ip = storedIp(address);
  const bits = Number(length);
  if (!ip || bits > (familyOf(ip) === 4 ? 32 : 128)) return undefined;
  const bytes = parse(ip).toByteArray();
  const network = bytes.map((byte, at) => byte & maskByte(bits, at));
  return `${ipaddr.fromByteArray(network)}/${bits}`;
}

/** The subnet must already be canonical. */
export function splitSubnet(subnet: string): { address: string; prefixLength: number } {
  const [address = "", length] = subnet.split("/");
  return { address, prefixLength: Number(length) };
}

/** Returns the byte at index `at` of the netmask of a prefix. */
export function maskByte(prefixLength: number, at: number): number {
  return (0xff00 >> Math.max(0, Math.min(8, prefixLength - 8 * at))) & 0xff;
}

/** Left to itself, `ipaddr.parse` first tries an IPv4 address as IPv6, which costs an exception. */
function parse(ip: string): ipaddr.IPv4 | ipaddr.IPv6 {
  return familyOf(ip) === 4 ? ipaddr.IPv4.parse(ip) : ipaddr.IPv6.parse(ip);
}

export function subnetOfOne(ip: string): string {
  return `${ip}/${familyOf(ip) === 4 ? 32 : 128}`;
}

export function subnetOfAll(family: Family): string {
  return family === 4 ? "0.0.0.0/0" : "::/0";
}

export function isSubnetOfAll(subnet: string): boolean {
  return subnet.endsWith("/0");
}

export function inAnySubnet(ip: string, subnets: readonly string[]): boolean {
  let parsed: ReturnType<typeof parse> | undefined;
  return subnets.some((subnet) => {
    const { address, prefixLength } = splitSubnet(subnet);
    return familyOf(address) === familyOf(ip) && (parsed ??= parse(ip)).match(parse(address), prefixLength);
  });
}

const NOT_ROUTABLE = /^(0\.|127\.|169\.254\.|22[4-9]\.|23\d\.|255\.255\.255\.255$|::1?$|fe[89ab].:|ff..:)/;

/** Whether another machine could send to it: it is not loopback, link-local, multicast or unspecified. */
export function isRoutable(ip: string): boolean {
  return !NOT_ROUTABLE.test(ip);
}

/** Returns this machine's routable addresses, on links that are up. */
export function ownAddresses(): string[] {
  return Object.values(networkInterfaces())
    .flatMap((link) => link?.flatMap(({ address }) => canonicalIp(address) ?? []) ?? [])
    .filter(isRoutable);
}
