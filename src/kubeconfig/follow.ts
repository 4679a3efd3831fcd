import { unwatchFile, watchFile } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { messageOf } from "../base/errors.js";
import { MissingFileError } from "../base/files.js";
import { type Backoff, backoffMs } from "../base/time/backoff.js";
import { type Clock, MINUTE } from "../base/time/clock.js";
import { PeriodicTask } from "../base/time/periodic-task.js";
import type { Problems } from "../daemon/problems.js";
import { Credentials, type Identity, REREAD_MS } from "./credentials.js";
import { type Context, loadContext } from "./load.js";
import { PROXY_URL_UNUSED } from "./proxy.js";

/** A plugin that keeps failing, or whose answers keep being rejected, is run ever less often. */
const PLUGIN_BACKOFF: Backoff = { firstMs: REREAD_MS, maxMs: MINUTE };

/** Follows a daemon's kubeconfig, which may appear late, change or break. The last good one stays in use. */
export class KubeconfigFollower {
  context: Context | undefined;
  identity: Identity | undefined;
  /** The file does not exist, as before `kubeadm join` and after `kubeadm reset`. */
  isMissing = false;
  onChange: () => void = () => {};
  private credentials: Credentials | undefined;
  private unsettledRuns = 0;
  private stale = true;
  private readonly reloading: PeriodicTask;
  private readonly refreshing: PeriodicTask;
  private readonly markStale = (): void => void (this.stale = true);

  constructor(
    private readonly paths: readonly string[],
    private readonly contextName: string | undefined,
    private readonly problems: Problems,
    clock: Clock,
  ) {
    // Reloading and refreshing are separate tasks, since an exec plugin can take minutes, and the seeds must not wait for it.
    this.reloading = new PeriodicTask(clock, () => this.reload());
    this.refreshing = new PeriodicTask(clock, () => this.refresh());
  }

  async start(): Promise<void> {
    for (const path of this.paths) watchFile(path, { interval: REREAD_MS / 2, persistent: false }, this.markStale);
    await this.reloading.run();
    // Files are read in a moment, and spare the first probes a second handshake. A plugin is not waited for.
    if (!this.context?.exec) await this.refreshing.run();
  }

  rejected(identity: Identity): void {
    this.credentials?.rejected(identity);
  }

  close(): void {
    for (const path of this.paths) unwatchFile(path, this.markStale);
    this.credentials?.close();
    void this.reloading.stop();
    void this.refreshing.stop();
  }

  private async reload(): Promise<number> {
    if (!this.stale) return REREAD_MS / 2;
    this.stale = false;
    try {
      const context = await loadContext(this.paths, this.contextName);
      this.isMissing = false;
      this.problems.set(
        "kubeconfig",
        [
          ...context.unsupported.map((what) => `${what}, and has no effect`),
          ...(context.proxyUrl ? [PROXY_URL_UNUSED] : []),
        ].join("; ") || undefined,
      );
      if (!isDeepStrictEqual(context, this.context)) this.adopt(context);
    } catch (error) {
      this.stale = true;
      this.isMissing = error instanceof MissingFileError;
      const meanwhile = this.context
        ? "the last good kubeconfig stays in use"
        : "until there is a usable kubeconfig, replicas are neither verified nor discovered";
      this.problems.set(
        "kubeconfig",
        `${messageOf(error)}${error instanceof MissingFileError ? " yet" : ""}; ${meanwhile}`,
      );
    }
    return REREAD_MS / 2;
  }

  private adopt(context: Context): void {
    this.context = context;
    this.credentials?.close();
    this.credentials = new Credentials(context);
    void this.refreshing.run();
    this.onChange();
  }

  private async refresh(): Promise<number> {
    const { credentials } = this;
    if (!credentials) return REREAD_MS;
    const identity = await credentials.current().catch(() => credentials.anonymous ?? this.identity);
    if (credentials !== this.credentials) return 0;
    this.problems.set(
      "credentials",
      credentials.problem &&
        `cannot read the credentials of the kubeconfig ${this.paths.join(" or ")}: ${credentials.problem}`,
    );
    const changed = identity !== this.identity;
    this.identity = identity;
    if (changed) this.onChange();
    this.unsettledRuns = this.context?.exec && (changed || credentials.problem) ? this.unsettledRuns + 1 : 0;
    return backoffMs(PLUGIN_BACKOFF, this.unsettledRuns);
  }
}
