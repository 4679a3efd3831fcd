// Reads and controls systemd's units.
import { existsSync } from "node:fs";
import { run } from "../run.js";

export interface UnitState {
  /** The path is that of the unit's file, or undefined if systemd has none. */
  readonly path: string | undefined;
  readonly isEnabled: boolean;
  readonly isActive: boolean;
  /** A stopped unit is neither active, nor starting or stopping. */
  readonly isStopped: boolean;
  readonly hasFailed: boolean;
  /** A service's main process started at this time, in milliseconds since 1970. It is undefined unless the unit is active. */
  readonly startedAt: number | undefined;
  /** The unit's files have changed since systemd read them. */
  readonly needsReload: boolean;
}

const ABSENT: UnitState = {
  path: undefined,
  isEnabled: false,
  isActive: false,
  isStopped: true,
  hasFailed: false,
  startedAt: undefined,
  needsReload: false,
};
const PROPERTIES = "FragmentPath,UnitFileState,ActiveState,ExecMainStartTimestampMonotonic,NeedDaemonReload";

/** Makes the same test as sd_booted(3). */
export function hasSystemd(): boolean {
  return existsSync("/run/systemd/system");
}

/** Without systemd, every unit is absent. */
export async function readUnit(unit: string): Promise<UnitState> {
  if (!hasSystemd()) return ABSENT;
  const shown = await systemctl("show", `--property=${PROPERTIES}`, unit);
  const property = (name: string): string => new RegExp(`^${name}=(.*)`, "m").exec(shown)?.[1] ?? "";
  const isActive = property("ActiveState") === "active";
  // Node's hrtime and systemd both read CLOCK_MONOTONIC.
  const ageMs = Number(process.hrtime.bigint() / 1000n - BigInt(property("ExecMainStartTimestampMonotonic"))) / 1000;
  return {
    path: property("FragmentPath") || undefined,
    isEnabled: property("UnitFileState") === "enabled",
    isActive,
    isStopped: ["inactive", "failed"].includes(property("ActiveState")),
    hasFailed: property("ActiveState") === "failed",
    startedAt: isActive ? Date.now() - ageMs : undefined,
    needsReload: property("NeedDaemonReload") === "yes",
  };
}

export async function isShuttingDown(): Promise<boolean> {
  return hasSystemd() && (await systemctl("show", "--property=SystemState", "--value")).trim() === "stopping";
}

export function systemctl(...args: readonly string[]): Promise<string> {
  return run("systemctl", ["--no-ask-password", ...args]);
}

/** The waiting unit runs until the units of `startOncePortIsFree` have started, or failed to. */
export const WAITING_UNIT = "kubemoor-take-port.service";
/** The limit ends a wait for a port that is never freed. A kubelet stops a pod far sooner. */
const PORT_WAIT_LIMIT = "5min";

/** Has systemd start `units` once nothing listens on `port`. That happens even if this process is killed meanwhile. */
export async function startOncePortIsFree(port: number, units: readonly string[]): Promise<void> {
  if (!(await readUnit(WAITING_UNIT)).isStopped) await systemctl("stop", WAITING_UNIT);
  const listening = `:${port.toString(16).toUpperCase().padStart(4, "0")} 0*:0000 0A`;
  const script = `while grep -qs '${listening}' /proc/net/tcp /proc/net/tcp6; do sleep 0.05; done; systemctl start ${units.join(" ")}`;
  await run("systemd-run", [
    `--unit=${WAITING_UNIT}`,
    "--collect",
    `--property=RuntimeMaxSec=${PORT_WAIT_LIMIT}`,
    "/bin/sh",
    "-c",
    script,
  ]);
}

/**
 * Has systemd stop `units` and then copy a file, so that this process cannot be killed between the two. No half-written file is
 * ever in the target's folder.
 */
export async function stopAndCopy(units: readonly string[], from: string, to: string): Promise<void> {
  const stop = units.length > 0 ? [`systemctl stop ${units.join(" ")}`] : [];
  const script = [...stop, 'cp -p "$FROM" "$STAGED"', 'mv "$STAGED" "$TO"'].join(" && ");
  // The unit of a run that was killed may still be at work, so neither the unit's name nor the staged file's is fixed.
  const paths = Object.entries({ FROM: from, STAGED: `${from}.${process.pid}.tmp`, TO: to });
  await run("systemd-run", [
    "--collect",
    "--service-type=oneshot",
    ...paths.map(([name, path]) => `--setenv=${name}=${path}`),
    "/bin/sh",
    "-c",
    script,
  ]);
}

/** `format` is one of journalctl's output modes. */
export function readJournal(unit: string, lines: number, format: "cat" | "short-iso"): Promise<string> {
  return run("journalctl", [`--unit=${unit}`, `--lines=${lines}`, `--output=${format}`, "--no-pager", "--quiet"]);
}

/** Says whether a unit's ExecStart would find this program. */
export function hasProgram(name: string): boolean {
  return ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"].some((dir) =>
    existsSync(`${dir}/${name}`),
  );
}
