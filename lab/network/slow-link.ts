import { fileURLToPath } from "node:url";
import type { LabProcess } from "../process.js";
import type { Host } from "./host.js";

export interface LinkQuality {
  readonly roundTripMs: readonly [least: number, most: number];
  /** This share of the frames is lost in each direction. */
  readonly lossPercent: number;
}

/** An edge site's link to a control plane on another continent. */
export const SLOW_AND_LOSSY: LinkQuality = { roundTripMs: [150, 300], lossPercent: 2 };

/** Two links on one host, joined like a veth pair, whose frames can be delayed and lost. They go when its process ends. */
export class SlowLink {
  private constructor(private readonly process: LabProcess) {}

  static async create(host: Host, names: readonly [string, string]): Promise<SlowLink> {
    const script = fileURLToPath(new URL("slow-link-process.js", import.meta.url));
    const carrier = host.spawn([process.execPath, script, ...names]);
    await carrier.until("the TAP links", () => carrier.stdout.includes("ready"));
    return new SlowLink(carrier);
  }

  set(quality: LinkQuality): void {
    this.process.child.stdin.write(`${JSON.stringify(quality)}\n`);
  }
}
