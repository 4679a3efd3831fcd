import { ConfigError } from "../errors.js";
import { HOUR, MINUTE, SECOND } from "./clock.js";

const UNITS: Readonly<Record<string, number>> = { h: HOUR, m: MINUTE, s: SECOND, ms: 1 };
const PART = /(\d+(?:\.\d+)?)\s*(ms|s|m|h)\s*/g;

/** Reads a duration as Kubernetes writes them, such as 500ms or 1m30s, into milliseconds. */
export function parseDuration(text: string): number {
  if (text === "" || text.replace(PART, "") !== "") {
    throw new ConfigError(`${JSON.stringify(text)} is not a duration: give a unit, as in 500ms, 10s or 5m`);
  }
  return [...text.matchAll(PART)].reduce((sum, [, amount, unit = ""]) => sum + Number(amount) * (UNITS[unit] ?? 0), 0);
}

/** Writes a duration exactly, in a form that `parseDuration` reads. */
export function formatDuration(ms: number): string {
  const [unit, size] = Object.entries(UNITS).find(([, each]) => ms > 0 && ms % each === 0) ?? ["ms", 1];
  return `${ms / size}${unit}`;
}

/** Rounds a duration, as kubectl shows an age. */
export function formatAge(ms: number): string {
  if (ms < 2 * MINUTE) return `${Math.max(0, Math.floor(ms / SECOND))}s`;
  if (ms < 2 * HOUR) return `${Math.floor(ms / MINUTE)}m`;
  return ms < 48 * HOUR ? `${Math.floor(ms / HOUR)}h` : `${Math.floor(ms / (24 * HOUR))}d`;
}

export function formatSeconds(ms: number): string {
  return `${(ms / SECOND).toFixed(1)} s`;
}
