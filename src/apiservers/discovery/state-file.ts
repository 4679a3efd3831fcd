import { mkdir, rename } from "node:fs/promises";
import { join } from "node:path";
import * as z from "zod";
import { canonicalIp } from "../../base/address.js";
import { ConfigError, describeSystemError, messageOf } from "../../base/errors.js";
import { BadFileError, MissingFileError, readText, writeAtomically } from "../../base/files.js";
import { StoredFormat } from "../../base/stored-format.js";
import type { Log } from "../../daemon/log.js";
import type { Problems } from "../../daemon/problems.js";

const ip = z.string().refine((text) => canonicalIp(text) === text, "not an IP address");
/** A cluster is known by the UID of its `kubernetes` endpoints, among the clusters that have the CA with this fingerprint. */
const clusterId = z.object({ resource: z.string(), uid: z.string(), ca: z.string() });
const persistedState = z.object({
  /** Every replica that the endpoints have listed, and not yet been forgotten. */
  replicas: z.array(
    z.object({ ip, port: z.int().min(1).max(65535), name: z.string().optional(), lastListed: z.iso.datetime() }),
  ),
  /** The last good answer for each seed's DNS name, since DNS may itself need the cluster. */
  names: z.record(z.string(), z.array(ip)),
  /** The seeds that those replicas were learned from. */
  seeds: z.array(z.string()),
  serviceIp: ip.optional(),
  /** The addresses in the endpoints, when those last held any. */
  listed: z.array(z.string()).optional(),
  cluster: clusterId.optional(),
  /** Most of the present seeds have shown that they belong to that cluster. */
  isClusterConfirmed: z.boolean().optional(),
  /** The balancer's record of outages has a format of its own, so that a fault in it cannot cost the replicas. */
  history: z.unknown().optional(),
});
export const STATE_FORMAT = new StoredFormat(1, persistedState);

/** What a node has learned about its control plane. */
export type PersistedState = z.output<typeof persistedState>;

export type ClusterId = z.output<typeof clusterId>;

export const EMPTY_STATE: PersistedState = { replicas: [], names: {}, seeds: [] };

export function stateFileIn(dir: string): string {
  return join(dir, "uplink.json");
}

/** The state file keeps what a node has learned across reboots. A failing disk costs only that, and never traffic. */
export class StateFile {
  readonly path: string;
  private saved: string | undefined;
  /** The state file is read-only when it may be good but we could not use it, since writing would destroy it. */
  private readOnly = false;

  constructor(
    private readonly dir: string,
    private readonly problems: Problems,
    private readonly log: Log,
  ) {
    this.path = stateFileIn(dir);
  }

  async load(): Promise<PersistedState> {
    try {
      this.saved = await readText(this.path);
      const stored = STATE_FORMAT.readJson(this.saved);
      if (!stored.fault) return stored.value;
      if (stored.fault === "newer") throw new ConfigError(`${this.path} is from a newer kubemoor (${stored.detail})`);
      throw new BadFileError(stored.detail);
    } catch (error) {
      if (error instanceof MissingFileError) return EMPTY_STATE;
      if (error instanceof ConfigError && !(error instanceof BadFileError)) this.leaveAlone(error);
      else await this.setAside(error).catch((failure: unknown) => this.leaveAlone(failure));
      return EMPTY_STATE;
    }
  }

  /** Calls must not overlap. */
  async save(state: PersistedState): Promise<void> {
    const text = `${JSON.stringify(STATE_FORMAT.withVersion(state), null, 2)}\n`;
    if (this.readOnly || text === this.saved) return;
    try {
      await mkdir(this.dir, { recursive: true });
      await writeAtomically(this.path, text, { mode: 0o644 });
      this.saved = text;
      this.problems.set("state", undefined);
    } catch (error) {
      const cause = describeSystemError(error);
      this.problems.set(
        "state",
        `cannot write ${this.path} (${cause}), so a reboot will start from the seeds alone; choose a writable --state-dir`,
      );
    }
  }

  private leaveAlone(error: unknown): void {
    this.readOnly = true;
    this.problems.set(
      "state",
      `${messageOf(error)}; it is left as it is, and nothing new is remembered until it is moved away and kubemoor restarted`,
    );
  }

  private async setAside(error: unknown): Promise<void> {
    const aside = `${this.path}.damaged-${new Date().toISOString().replaceAll(":", "")}`;
    await rename(this.path, aside);
    this.saved = undefined;
    this.log.warn(
      { file: this.path, movedTo: aside },
      `${this.path} is damaged (${messageOf(error)}); it is set aside as ${aside}`,
    );
  }
}
