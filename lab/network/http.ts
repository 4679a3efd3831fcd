import { once } from "node:events";
import * as http from "node:http";
import * as https from "node:https";
import { text } from "node:stream/consumers";

/** A kubelet gives a heartbeat this long. */
const REQUEST_TIMEOUT_MS = 10_000;

export interface Reply {
  readonly status: number;
  readonly body: string;
}

/** Sends one request on a connection of its own, with TLS if a CA is given. */
export async function request(options: https.RequestOptions, body?: string): Promise<Reply> {
  const outgoing = (options.ca ? https : http).request({
    agent: false,
    signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    ...options,
  });
  outgoing.on("error", () => {}).end(body);
  const [response] = (await once(outgoing, "response")) as [http.IncomingMessage];
  return { status: response.statusCode ?? 0, body: await text(response) };
}

/** Adds up the samples of a Prometheus metric whose lines contain every one of `having`. */
export function sumMetric(exposition: string, name: string, ...having: readonly string[]): number {
  return exposition
    .split("\n")
    .filter((line) => /^[{ ]/.test(line.slice(name.length)) && line.startsWith(name))
    .filter((line) => having.every((part) => line.includes(part)))
    .reduce((sum, line) => sum + Number(line.slice(line.lastIndexOf(" "))), 0);
}
