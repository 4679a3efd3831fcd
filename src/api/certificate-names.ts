import { canonicalIp } from "../base/address.js";

/** The DNS names and IP addresses in a certificate's subjectAltName, given as Node prints it. */
export function certificateNames(subjectAltName: string = ""): string[] {
  // Node quotes a name that holds other characters, and escapes its commas, so no such name can match.
  const entries = subjectAltName.matchAll(/(?:^|, )(?:DNS|IP Address):([\w.:*-]+)/g);
  return Array.from(entries, ([, name = ""]) => canonicalIp(name) ?? name);
}
