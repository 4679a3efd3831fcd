// Runs `kubemoor check`: it gathers the inputs, and then runs every check on them.
import { messageOf } from "../base/errors.js";
import type { Session } from "../kube/session.js";
import type { Access } from "../kube/settings.js";
import { MemberLister } from "../replicas/observe/members.js";
import { ALL_CHECKS } from "./all-checks.js";
import { type Check, type CheckResult, notChecked } from "./check.js";
import {
  type CheckInputs,
  type CheckSettings,
  chooseAccess,
  type ClusterInputs,
  gatherClusterInputs,
  gatherHostInputs,
} from "./inputs.js";

export interface CheckReport {
  /** No check has failed. */
  readonly ok: boolean;
  readonly checks: readonly ({ readonly id: string } & CheckResult)[];
}

export async function checkNode(
  settings: CheckSettings,
  openSession: (access: Access) => Promise<Session>,
): Promise<CheckReport> {
  const host = await gatherHostInputs(settings);
  let session: Session | undefined;
  let lister: MemberLister | undefined;
  const readCluster = async (): Promise<ClusterInputs> => {
    session = await openSession(chooseAccess(settings));
    lister = new MemberLister(session);
    return gatherClusterInputs(session, lister, settings);
  };
  try {
    // The checks of this machine are still worth running when the cluster cannot be read.
    const cluster = await readCluster().catch((error: unknown) => ({ error }));
    const checks = await Promise.all(
      ALL_CHECKS.map(async (check) => ({ id: check.id, ...(await runCheck(check, { ...host, cluster })) })),
    );
    return { ok: checks.every(({ state }) => state !== "failed"), checks };
  } finally {
    lister?.close();
    await session?.close();
  }
}

/** A check that cannot run, for want of a tool or of root, has found nothing either way. */
async function runCheck(check: Check, inputs: CheckInputs): Promise<CheckResult> {
  try {
    return await check.run(inputs);
  } catch (error) {
    return notChecked(messageOf(error));
  }
}
