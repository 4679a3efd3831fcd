// Creates, changes and deletes Services for as long as the soak runs.
import type { Random } from "../../src/base/time/clock.js";
import type { Cluster as Api } from "../../src/client/index.js";
import { LabService, SERVICES, unlessMissing } from "../cluster/services.js";
import type { ByFamily } from "../nodes/site.js";
import { sleep } from "../wait.js";

const SERVICE_COUNT = 20;
const INTERVAL_MS = 300;
const DELETED_SHARE = 0.2;

export class Churn {
  writes = 0;
  failedWrites = 0;
  isPaused = false;
  private isStopped = false;
  private endpointsMade = SERVICE_COUNT;
  private readonly running: Promise<void>;

  /** Every Service exists at the start, so that even the first fault has rules to leave stale. */
  static async start(api: Api, random: Random): Promise<Churn> {
    for (let index = 0; index < SERVICE_COUNT; index++)
      await LabService.apply(api, `churn-${index}`, { endpoints: [{ at: addressesOf(index) }] });
    return new Churn(api, random);
  }

  private constructor(
    private readonly api: Api,
    private readonly random: Random,
  ) {
    this.running = this.run();
  }

  stop(): Promise<void> {
    this.isStopped = true;
    return this.running;
  }

  private async run(): Promise<void> {
    for (; !this.isStopped; await sleep(INTERVAL_MS)) {
      if (this.isPaused) continue;
      this.writes++;
      // A write may fail during a fault. The soak compares with what the API holds, so that does not matter.
      await this.change().catch(() => this.failedWrites++);
    }
  }

  private async change(): Promise<void> {
    const name = `churn-${Math.floor(this.random() * SERVICE_COUNT)}`;
    if (this.random() < DELETED_SHARE) return void (await this.api.delete(`${SERVICES}/${name}`).catch(unlessMissing));
    const endpoints = Array.from({ length: Math.floor(this.random() * 4) }, () => ({
      at: addressesOf(this.endpointsMade++),
    }));
    await LabService.apply(this.api, name, { endpoints });
  }
}

/** No address is used twice, so a stale rule can never look right again. */
function addressesOf(serial: number): ByFamily {
  const ipv4 = `10.${128 + ((serial >> 16) % 64)}.${(serial >> 8) & 255}.${serial & 255}`;
  return { 4: ipv4, 6: `fd45::${((serial >> 16) + 1).toString(16)}:${(serial & 0xffff).toString(16)}` };
}
