// Checks that the memory and descriptors of the daemons that run throughout stay flat.
import { readdirSync } from "node:fs";
import type { LabProcess } from "../process.js";

/** Node's heap grows to its working size during the first rounds, so the baseline is the peak of the first third. */
const BASELINE_SHARE = 1 / 3;
/** Resident memory moves by this much with the timing of garbage collections. */
const MEMORY_SLACK_MB = 25;
/** The controller keeps up to 14 connections to each replica warm, and they come and go. */
const DESCRIPTOR_SLACK = 42;

interface Sample {
  readonly megabytes: number;
  readonly descriptors: number;
}

export class Usage {
  private readonly samples: Sample[] = [];

  constructor(
    readonly name: string,
    private readonly process: LabProcess,
  ) {}

  /** Returns the sample as text. */
  sample(): string {
    const sample = {
      megabytes: Math.round(this.process.memoryMb()),
      descriptors: readdirSync(`/proc/${this.process.pid}/fd`).length,
    };
    this.samples.push(sample);
    return `${this.name} ${sample.megabytes} MB and ${sample.descriptors} descriptors`;
  }

  violations(): string[] {
    const baseline = this.samples.slice(0, Math.ceil(this.samples.length * BASELINE_SHARE));
    const grew = (field: keyof Sample, slack: number): string[] => {
      const [before, now] = [Math.max(...baseline.map((each) => each[field])), this.samples.at(-1)?.[field] ?? 0];
      return now > before + slack ? [`the ${this.name} grew from ${before} to ${now} ${field}`] : [];
    };
    return [...grew("megabytes", MEMORY_SLACK_MB), ...grew("descriptors", DESCRIPTOR_SLACK)];
  }
}
