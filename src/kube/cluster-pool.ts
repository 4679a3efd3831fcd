import { StateFile } from "../apiservers/discovery/state-file.js";
import { DEFAULT_RETURN_WINDOW_MS } from "../apiservers/picker/picker.js";
import { ApiserverPool, type ApiserverPoolOptions } from "../apiservers/pool.js";
import { systemClock } from "../base/time/clock.js";
import { Drains } from "./drains.js";

export interface ClusterPoolOptions extends Omit<
  ApiserverPoolOptions,
  "clock" | "random" | "returnWindowMs" | "stateFile"
> {
  readonly returnWindowMs?: number;
  /** The replicas are remembered there across restarts. */
  readonly stateDir?: string | undefined;
  /** The cluster is meant to let this process follow drains, so a refusal is worth a log line and frequent tries. */
  readonly expectsDrains?: boolean;
}

/** The pool as every balancer and session has it: in real time, and told of the cluster's drains. */
export class ClusterPool extends ApiserverPool {
  readonly drains: Drains;

  constructor({
    stateDir,
    expectsDrains = false,
    returnWindowMs = DEFAULT_RETURN_WINDOW_MS,
    ...options
  }: ClusterPoolOptions) {
    const stateFile = stateDir === undefined ? undefined : new StateFile(stateDir, options.problems, options.log);
    super({ ...options, returnWindowMs, stateFile, clock: systemClock, random: Math.random });
    this.drains = new Drains(this, { ...options, expectsDrains });
    if (options.discover !== false) this.drains.follow();
  }

  override close(): Promise<void> {
    this.drains.close();
    return super.close();
  }
}
