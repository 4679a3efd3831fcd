// What the steps on a node share.
import { existsSync } from "node:fs";
import { mkdir, readdir, rm, rmdir, stat } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { readTextIfExists, removeTemporaries, writeAtomically } from "../../base/files.js";
import type { CheckInputs, CheckSettings } from "../../check/inputs.js";
import type { SessionOpener } from "../../check/run.js";
import { systemctl, type UnitState } from "../../kernel/systemd/systemctl.js";
import type { ApiClient } from "../../kube/api-client.js";
import { nodeOfCredentials } from "../../kube/own-objects.js";
import { type Action, diffOf, type Narrator } from "../procedure.js";

export class NodeContext {
  readonly kubeletConf: string;

  /** `inputs` are `check`'s own, from before the first step. */
  constructor(
    readonly inputs: CheckInputs,
    readonly settings: CheckSettings,
    readonly narrator: Narrator,
    private readonly openSession: SessionOpener,
  ) {
    this.kubeletConf = resolve(inputs.kubernetesDir, "kubelet.conf");
  }

  get hasJoined(): boolean {
    return existsSync(this.kubeletConf);
  }

  /** Calls the API with the kubelet's credentials. */
  async asKubelet<T>(work: (api: ApiClient, nodeName: string) => Promise<T>): Promise<T> {
    const { cluster, nodeName } = this.inputs;
    const session = "session" in cluster ? cluster.session : await this.openSession(this.settings.access);
    try {
      return await work(session.api, (await nodeOfCredentials(session.api)) ?? nodeName);
    } finally {
      if (!("session" in cluster)) await session.close();
    }
  }
}

/** Gives what it takes for a file to hold `text`, or with undefined to be gone. The file must hold no credential. */
export async function planFile(path: string, text: string | undefined): Promise<Action[]> {
  const before = await readTextIfExists(path);
  if (before === text) return [];
  const put = async (content: string | undefined): Promise<void> => {
    if (content === undefined) return removeFile(path);
    await mkdir(dirname(path), { recursive: true });
    await removeTemporaries(path);
    await writeAtomically(path, content, { mode: 0o644 });
  };
  const summary = `${text === undefined ? "remove" : "write"} ${path}`;
  return [{ summary, diff: diffOf(path, before, text), apply: () => put(text), undo: () => put(before) }];
}

/** A unit's folder of drop-ins goes with its last file. */
async function removeFile(path: string): Promise<void> {
  await rm(path, { force: true });
  const dir = dirname(path);
  if (dir.endsWith(".d") && existsSync(dir) && (await readdir(dir)).length === 0) await rmdir(dir);
}

export function systemctlAction(args: readonly string[], undo?: Action["undo"]): Action {
  return { summary: `systemctl ${args.join(" ")}`, apply: () => systemctl(...args), undo };
}

/** This finds the restart that a killed run did not get to. */
export async function hasChangedSinceStart(path: string, { startedAt }: UnitState): Promise<boolean> {
  return startedAt !== undefined && existsSync(path) && (await stat(path)).mtimeMs > startedAt;
}
