// The one port through which `check`, `adopt` and `revert` reach a node's files, systemd and nftables. Tests give them one in memory.
import type { Reading } from "../api/reading.js";
import type { Endpoint } from "../base/address.js";
import type { DaemonState, StatusSource } from "../daemon/admin-client.js";
import type { ServingCertificateRequest } from "../kernel/kubeadm.js";
import type { Link } from "../kernel/links.js";
import type { TableName } from "../kernel/nftables/tables.js";
import type { RunningProgram } from "../kernel/processes.js";
import type { ListeningSocket } from "../kernel/sockets.js";
import type { UnitState } from "../kernel/systemd/systemctl.js";

export interface HostFile {
  readonly text: string;
  /** The time is in milliseconds since 1970. */
  readonly changedAt: number;
  /** The real path has no symlink in it. */
  readonly realPath: string;
}

export interface Host {
  readonly isRoot: boolean;
  readonly hasSystemd: boolean;
  /** The first is the home of this process's user, and the second that of the user who ran sudo. */
  homes(): Promise<{ readonly own: string; readonly caller: string | undefined }>;

  /** `read` and `list` give undefined for what does not exist. A folder is no file. */
  read(path: string): Promise<Reading<HostFile> | undefined>;
  list(folder: string): Promise<Reading<readonly string[]> | undefined>;
  /** Refuses unless the file still holds `before`. */
  replace(path: string, before: string | undefined, text: string): Promise<void>;
  /** The file need not exist. A folder that is named for kubemoor goes with its last file. */
  remove(path: string): Promise<void>;
  rename(from: string, to: string): Promise<void>;

  unit(name: string): Promise<UnitState>;
  isShuttingDown(): Promise<boolean>;
  systemctl(...args: readonly string[]): Promise<unknown>;
  endOfJournal(unit: string): Promise<string>;
  startOncePortIsFree(port: number, units: readonly string[]): Promise<void>;
  stopAndCopy(units: readonly string[], from: string, to: string): Promise<void>;
  isInstalled(program: string): boolean;
  programs(name: string): readonly RunningProgram[];
  stopProgram(pid: number): void;
  daemon<Status extends object>(
    source: StatusSource<Status>,
    admin: Endpoint | undefined,
  ): Promise<DaemonState<Status>>;
  issueCertificate(request: ServingCertificateRequest): Promise<{ cert: string; key: string }>;

  tables(): Promise<readonly TableName[]>;
  /** The table need not exist. */
  deleteTable(table: TableName): Promise<void>;
  links(): Promise<readonly Link[]>;
  sockets(): Promise<readonly ListeningSocket[]>;
  resolve(name: string): Promise<readonly string[]>;
  /** A refusal shows that some machine has the address. */
  dial(endpoint: Endpoint): Promise<"accepted" | "refused" | "silent">;
}
