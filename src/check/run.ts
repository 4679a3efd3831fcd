// Runs `kubemoor check`: it gathers the inputs, and then runs every check on them.
import { messageOf } from "../base/errors.js";
import { MissingFileError } from "../base/files.js";
import type { Session } from "../kube/session.js";
import type { Access } from "../kube/settings.js";
import type { Context } from "../kubeconfig/load.js";
import { MemberLister } from "../replicas/observe/members.js";
import { ALL_CHECKS } from "./all-checks.js";
import { type Check, type CheckResult, notChecked } from "./check.js";
import { anonymousContext } from "./cluster/before-join.js";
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

export type SessionOpener = (access: Access, context?: Context) => Promise<Session>;

export function checkNode(settings: CheckSettings, openSession: SessionOpener): Promise<CheckReport> {
  return withInputs(settings, openSession, async (inputs) => {
    const checks = await Promise.all(
      ALL_CHECKS.map(async (check) => ({ id: check.id, ...(await runCheck(check, inputs)) })),
    );
    return { ok: checks.every(({ state }) => state !== "failed"), checks };
  });
}

/** The inputs' session stays open while `work` runs. */
export async function withInputs<T>(
  settings: CheckSettings,
  openSession: SessionOpener,
  work: (inputs: CheckInputs) => Promise<T>,
): Promise<T> {
  const host = await gatherHostInputs(settings);
  let session: Session | undefined;
  let lister: MemberLister | undefined;
  const readCluster = async (): Promise<ClusterInputs> => {
    const access = chooseAccess(settings);
    const server = access.server.length > 0 ? access.server : settings.balancer.server;
    // A node that joined through its balancer knows the apiservers only from the balancer's settings.
    session = await openSession(host.balancer ? access : { ...access, server }).catch(async (error: unknown) => {
      if (!(error instanceof MissingFileError) || settings.isKubeconfigGiven || server.length === 0) throw error;
      return openSession({ ...access, server }, await anonymousContext(server));
    });
    lister = new MemberLister(session);
    return gatherClusterInputs(session, lister, settings.givenReplicas);
  };
  try {
    // The checks of this machine are still worth running when the cluster cannot be read.
    return await work({ ...host, cluster: await readCluster().catch((error: unknown) => ({ error })) });
  } finally {
    lister?.close();
    await session?.close();
  }
}

/** A check that cannot run, for want of a tool or of root, has found nothing either way. */
export async function runCheck(check: Check, inputs: CheckInputs): Promise<CheckResult> {
  try {
    return await check.run(inputs);
  } catch (error) {
    return notChecked(messageOf(error));
  }
}
