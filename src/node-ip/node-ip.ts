// The steps of `kubemoor node-ip`: read the host's network, choose an address, and save the choice.
import { messageOf } from "../base/errors.js";
import { foregroundClock } from "../base/time/clock.js";
import { pollUntilClear } from "../base/time/poll.js";
import type { Session } from "../kube/session.js";
import { type AddressChoice, type CandidateResult, chooseAddresses } from "./choose/choose.js";
import { type HostNetwork, readHostNetwork } from "./host-network.js";
import { type KubeletGuess, predictKubelet } from "./kubelet-guess.js";
import { writeEnvFile } from "./save/env-file.js";
import { publishAddresses } from "./save/publish.js";
import { readStateFile, writeStateFile } from "./save/state-file.js";
import type { NodeIpSettings } from "./settings.js";

/** The kubelet's start waits for this command, so a new address must be noticed quickly. */
const POLL_INTERVAL_MS = 250;

export interface NodeIpOptions {
  /** Nothing is saved, and the report says what a stock kubelet would choose. */
  readonly explain?: boolean;
  /** The state file is not read, so the earlier choice has no weight. */
  readonly forget?: boolean;
  readonly publish?: boolean;
  /** This limits the wait for an address and the wait for the Node together. */
  readonly waitMs: number;
  /** It is called only to publish, and again on each attempt, since the kubeconfig may not exist yet. */
  openSession(): Promise<Session>;
  onWaiting(reason: string): void;
  onWarning(message: string): void;
}

/** This is what `kubemoor node-ip -o json` prints. It only ever gains fields. */
export interface NodeIpReport {
  readonly nodeIp: string | null;
  readonly addresses: readonly string[];
  readonly failure: string | null;
  readonly candidates: readonly CandidateResult[];
  readonly kubelet: readonly KubeletGuess[] | undefined;
}

/** If no address can be chosen, nothing is saved and the report has a `failure`. */
export async function findNodeIp(settings: NodeIpSettings, options: NodeIpOptions): Promise<NodeIpReport> {
  const deadline = foregroundClock.now() + options.waitMs;
  const previous = options.forget ? [] : await readStateFile(settings.stateDir);
  const { network, choice } = await waitForChoice(settings, previous, deadline, options);
  const { addresses, candidates, failure } = choice;

  if (!options.explain && !failure) {
    await writeStateFile(settings.stateDir, addresses).catch((error: unknown) =>
      options.onWarning(
        `cannot save the choice in ${settings.stateDir}, so the next run may choose differently: ${messageOf(error)}`,
      ),
    );
    if (settings.envFile) await writeEnvFile(settings.envFile, addresses);
    if (options.publish) await publishAddresses(settings.nodeName, addresses, { ...options, deadline });
  }
  const kubelet = options.explain ? await predictKubelet(settings.nodeName, network.links) : undefined;
  return { nodeIp: addresses.join() || null, addresses, failure: failure ?? null, candidates, kubelet };
}

/** It waits until the deadline for any address, but only for `settings.settle` for a better one. */
async function waitForChoice(
  settings: NodeIpSettings,
  previous: readonly string[],
  deadline: number,
  { onWaiting }: NodeIpOptions,
): Promise<{ network: HostNetwork; choice: AddressChoice }> {
  let latest!: { network: HostNetwork; choice: AddressChoice };
  let settledAt = Infinity;
  const look = async (): Promise<string | undefined> => {
    const network = await readHostNetwork(settings.server.map(({ host }) => host));
    const choice = chooseAddresses(network, settings, previous);
    latest = { network, choice };
    settledAt = choice.failure ? Infinity : Math.min(settledAt, foregroundClock.now() + settings.settle);
    return choice.failure ?? choice.reasonToWait;
  };
  await pollUntilClear(look, {
    intervalMs: POLL_INTERVAL_MS,
    deadline: () => Math.min(deadline, settledAt),
    onWaiting,
  });
  return latest;
}
