import type { IncomingHttpHeaders } from "node:http";

/** Returns the text of each `Warning` header. Node.js joins them with commas, and reads them as Latin-1. */
export function warningsIn({ warning = "" }: IncomingHttpHeaders): string[] {
  return Array.from(warning.matchAll(/299 \S+ "((?:[^"\\]|\\.)*)"/g), ([, quoted = ""]) =>
    Buffer.from(quoted.replace(/\\(.)/g, "$1"), "latin1").toString(),
  );
}
