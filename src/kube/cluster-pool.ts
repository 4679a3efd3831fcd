import { StateFile } from "../apiservers/discovery/state-file.js";
import { DEFAULT_RETURN_WINDOW_MS } from "../apiservers/picker/picker.js";
import { ApiserverPool, type ApiserverPoolOptions } from "../apiservers/pool.js";
import { type Cancel, systemClock } from "../base/time/clock.js";
import { followDrains } from "./drains.js";

export interface ClusterPoolOptions extends Omit<
  ApiserverPoolOptions,
  "clock" | "random" | "returnWindowMs" | "stateFile"
> {
  readonly returnWindowMs?: number;
  /** The replicas are remembered there across restarts. */
  readonly stateDir?: string | undefined;
}

/** The pool as every balancer and session has it: in real time, and told of the cluster's drains. */
export class ClusterPool extends ApiserverPool {
  private readonly stopFollowingDrains: Cancel | undefined;

  constructor({ stateDir, returnWindowMs = DEFAULT_RETURN_WINDOW_MS, ...options }: ClusterPoolOptions) {
    const stateFile = stateDir === undefined ? undefined : new StateFile(stateDir, options.problems, options.log);
    super({ ...options, returnWindowMs, stateFile, clock: systemClock, random: Math.random });
    this.stopFollowingDrains = options.discover === false ? undefined : followDrains(this, options.problems);
  }

  override close(): Promise<void> {
    this.stopFollowingDrains?.();
    return super.close();
  }
}
