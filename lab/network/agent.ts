import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import type { Host } from "./host.js";
import type { Reply } from "./http.js";
import type { LabProcess } from "../process.js";

const PROGRAM = fileURLToPath(new URL("agent-process.js", import.meta.url));
/** Among three backends, the chance that so many connections miss one is under one in ten million. */
const DEFAULT_TRIES = 45;

export interface Target {
  readonly protocol?: "tcp" | "udp";
  readonly host: string;
  readonly port: number;
  readonly source?: string;
  readonly sourcePort?: number;
  /** The datagram has this size, and so has its answer. */
  readonly bytes?: number;
  /** A connection that gets no answer for this long counts as dropped. */
  readonly silenceMs?: number;
}

/** A client and a server on a lab host. Its servers answer with their own address and the client's, as they saw it. */
export class Agent {
  private readonly process: LabProcess;
  private readonly waiting = new Map<number, (answer: { result: never; error?: string }) => void>();
  private calls = 0;

  constructor(readonly host: Host) {
    this.process = host.spawn([process.execPath, PROGRAM]);
    createInterface(this.process.child.stdout).on("line", (line) => {
      const answer = JSON.parse(line);
      this.waiting.get(answer.call)?.(answer);
      this.waiting.delete(answer.call);
    });
  }

  /** Serves each address and port on both TCP and UDP. */
  serve(hosts: readonly string[], ports: readonly number[]): Promise<void> {
    return this.call("serve", { hosts, ports });
  }

  /** Returns the distinct outcomes of new connections, sorted: "BACKEND from SOURCE", "reject" or "drop". */
  probe(target: Target, tries: number = DEFAULT_TRIES): Promise<string[]> {
    return this.call("probe", { target, tries });
  }

  /** Works like `probe`, but returns only the backends' addresses. */
  async reach(target: Target, tries?: number): Promise<string[]> {
    const outcomes = await this.probe(target, tries);
    return [...new Set(outcomes.map((outcome) => outcome.replace(/^\[?(.*?)\]?:\d+ from .*/, "$1")))];
  }

  /** Resolves to the time, in milliseconds since 1970, at which an outcome first starts with `prefix`. */
  firstReach(target: Target, prefix: string, everyMs: number): Promise<number> {
    return this.call("firstReach", { target, prefix, everyMs });
  }

  /** Opens a TCP connection. The function returned asks over it again, and gives "lost" if there is no answer. */
  async hold(target: Target): Promise<{ first: string; again(): Promise<string> }> {
    const input = { id: this.calls, target };
    return { first: await this.call("hold", input), again: () => this.call("hold", input) };
  }

  /** Connects again and again. The function returned stops that, and counts the outcomes by backend. */
  async load(target: Target, workers: number, pauseMs: number): Promise<() => Promise<Record<string, number>>> {
    const id = this.calls;
    await this.call("startLoad", { id, target, workers, pauseMs });
    return () => this.call("stopLoad", { id });
  }

  /** Asks a DNS server again and again, each time from a new port, and returns the distinct addresses or error codes, sorted. */
  resolve(server: string, name: string): Promise<string[]> {
    return this.call("resolve", { server, name, tries: DEFAULT_TRIES });
  }

  get(url: string): Promise<Reply & { headers: Record<string, string> }> {
    return this.call("get", { url });
  }

  private call<T>(command: string, input: object): Promise<T> {
    const call = this.calls++;
    this.process.child.stdin.write(`${JSON.stringify({ call, command, input })}\n`);
    return new Promise((resolve, reject) =>
      this.waiting.set(call, ({ result, error }) => (error ? reject(new Error(error)) : resolve(result))),
    );
  }
}
