import { checkServerIdentity, type DetailedPeerCertificate } from "node:tls";
import { certificateNames } from "./certificate-names.js";

/** A replica's certificate, which has passed against the kubeconfig's CA. */
export interface ServedCertificate {
  readonly names: readonly string[];
  /** The first certificate of its chain to expire does so at this time, in milliseconds since 1970. */
  readonly expiresAt: number;
  /** The fingerprint of the CA at the top of its chain. */
  readonly ca: string;
  covers(name: string): boolean;
}

export type HandshakeOutcome = { readonly certificate: ServedCertificate } | { readonly refusal: string };

export function readCertificate(leaf: DetailedPeerCertificate): ServedCertificate {
  // A root is its own issuer, and a Set visits what is added to it just once.
  const chain = new Set([leaf]);
  for (const { issuerCertificate } of chain) if (issuerCertificate) chain.add(issuerCertificate);
  return {
    names: certificateNames(leaf.subjectaltname),
    expiresAt: Math.min(...Array.from(chain, ({ valid_to }) => Date.parse(valid_to))),
    ca: [...chain].at(-1)?.fingerprint256 ?? "",
    covers: (name) => checkServerIdentity(name, leaf) === undefined,
  };
}

export function describeRefusal(cause: string): string {
  return `its certificate does not pass against the kubeconfig's CA: ${cause}`;
}
