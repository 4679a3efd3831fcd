import { renderTable } from "../src/cli/output.js";

export interface Target {
  readonly what: string;
  readonly measured: string;
  readonly target: string;
  readonly met: boolean;
}

/** Prints each benchmark's figures as they come, and at the end whether each target was met. */
export class Report {
  private readonly targets: Target[] = [];

  table(title: string, rows: readonly (readonly string[])[]): void {
    console.log(`\n${title}\n${renderTable(rows)}`);
  }

  atMost(what: string, value: number, limit: number): void {
    this.targets.push({ what, measured: round(value), target: `at most ${limit}`, met: value <= limit });
  }

  atLeast(what: string, value: number, limit: number): void {
    this.targets.push({ what, measured: round(value), target: `at least ${limit}`, met: value >= limit });
  }

  /** Returns whether every target was met. */
  finish(): boolean {
    const rows = this.targets.map(({ what, measured, target, met }) => [
      what,
      measured,
      target,
      met ? "met" : "MISSED",
    ]);
    this.table("Targets", [["", "MEASURED", "TARGET", ""], ...rows]);
    return this.targets.every(({ met }) => met);
  }
}

export function progress(message: string): void {
  console.error(`  ${message}`);
}

export function median(values: readonly number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return ((sorted[Math.floor((sorted.length - 1) / 2)] ?? NaN) + (sorted[Math.floor(sorted.length / 2)] ?? NaN)) / 2;
}

/** Returns the median, and the range if there were several runs. */
export function spread(values: readonly number[], digits: number): string {
  const range = `(${Math.min(...values).toFixed(digits)} to ${Math.max(...values).toFixed(digits)})`;
  return `${median(values).toFixed(digits)}${values.length > 1 ? ` ${range}` : ""}`;
}

function round(value: number): string {
  return String(Number(value.toFixed(2)));
}
