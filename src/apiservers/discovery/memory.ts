import { type Clock, MINUTE } from "../../base/time/clock.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import { EMPTY_STATE, type PersistedState, type StateFile } from "./state-file.js";

/** A full disk is not emptied in seconds. */
const SAVE_RETRY_MS = MINUTE;

/** What a process has learned about its control plane. With a state file, that outlasts the process. */
export class Memory {
  private learned: PersistedState = EMPTY_STATE;
  private readonly saving: PeriodicTask;

  constructor(
    clock: Clock,
    readonly file: StateFile | undefined,
  ) {
    this.saving = new PeriodicTask(clock, async () => {
      await file?.save(this.learned);
      return SAVE_RETRY_MS;
    });
  }

  get state(): PersistedState {
    return this.learned;
  }

  async load(): Promise<void> {
    this.learned = (await this.file?.load()) ?? EMPTY_STATE;
  }

  update(change: Partial<PersistedState>): void {
    this.learned = { ...this.learned, ...change };
    void this.saving.run();
  }

  /** Resolves once what was learned is on disk. */
  close(): Promise<void> {
    return this.saving.finish();
  }
}
