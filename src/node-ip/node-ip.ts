// The steps of `kubemoor node-ip`: read the host's network, choose an address, and save the choice.
import { messageOf } from "../base/errors.js";
import { foregroundClock } from "../base/time/clock.js";
import { pollUntilClear } from "../base/time/poll.js";
import type { SavedAddress } from "./choose/candidates.js";
import type { CandidateResult } from "./choose/choose.js";
import { type ReviewedChoice, reviewChoice } from "./choose/review.js";
import { type HostNetwork, readBootId, readHostNetwork } from "./host-network.js";
import { type KubeletGuess, predictKubelet } from "./kubelet-guess.js";
import { writeEnvFile } from "./save/env-file.js";
import { choicesAfter, inputsOf, savedChoiceFor } from "./save/memory.js";
import { readStateFile, updateStateFile } from "./save/state-file.js";
import type { NodeIpSettings } from "./settings.js";

/** The kubelet's start waits for this command, so a new address must be noticed quickly. */
const POLL_INTERVAL_MS = 250;

export interface NodeIpOptions {
  /** Nothing is saved, and the report says what a stock kubelet would choose. */
  readonly explain?: boolean;
  /** The earlier choice has no weight, and is replaced. */
  readonly forget?: boolean;
  readonly publish?: boolean;
  /** One limit covers the wait for an address and the wait for the Node together. */
  readonly waitMs: number;
  onWaiting(reason: string): void;
  onWarning(message: string): void;
}

/** A NodeIpReport is what `kubemoor node-ip -o json` prints. It only ever gains fields. */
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
  const saved = await readStateFile(settings.stateDir, options.forget ?? false);
  const earlier = options.forget ? undefined : savedChoiceFor(saved, inputsOf(settings));
  const bootId = await readBootId();
  const review = (network: HostNetwork): ReviewedChoice => reviewChoice(network, settings, earlier, bootId);
  const { network, reviewed } = await waitForChoice(settings, review, deadline, options);
  const { addresses, candidates, failure } = reviewed.choice;
  if (reviewed.warning) options.onWarning(reviewed.warning);

  if (!options.explain && !failure) {
    await remember(reviewed, bootId, settings, options);
    if (settings.envFile) await writeEnvFile(settings.envFile, addresses);
    if (options.publish) {
      // The kubelet's start waits for the runs that do not publish, and those need no API client.
      const { publishAddresses } = await import("./save/publish.js");
      await publishAddresses(settings, addresses, { deadline, onWaiting: options.onWaiting });
    }
  }
  const kubelet = options.explain ? await predictKubelet(settings.nodeName, network.links) : undefined;
  return { nodeIp: addresses.join() || null, addresses, failure: failure ?? null, candidates, kubelet };
}

/** A doubt that only needs time has had it, if the run waited. Any other leaves the choice unsaved, so that it cannot last. */
async function remember(
  { choice: { addresses, candidates, doubts }, isProvisional }: ReviewedChoice,
  bootId: string,
  settings: NodeIpSettings,
  options: NodeIpOptions,
): Promise<void> {
  const { waitMs, forget = false, publish = false, onWarning } = options;
  const doubt = doubts.find(({ remedy }) => remedy) ?? (waitMs > 0 ? undefined : doubts[0]);
  if (doubt)
    onWarning(
      `${addresses.join()} is not saved, since ${doubt.reason}; if it is right, give ${doubt.remedy ?? "--wait"}`,
    );
  const chosen = addresses.map((ip): SavedAddress => {
    const { link, origin } = candidates.find((each) => each.chosen && each.address === ip) ?? {};
    return { ip, link, origin };
  });
  const isForKubelet = waitMs > 0 || publish || settings.envFile !== undefined;
  const outcome = {
    inputs: inputsOf(settings),
    addresses: doubt ? undefined : chosen,
    provisionalInBoot: isProvisional ? bootId : undefined,
    forgets: forget,
    isForKubelet,
  };
  const kubeletInputs = isForKubelet ? outcome.inputs : undefined;
  await updateStateFile(settings.stateDir, (choices) => choicesAfter(choices, outcome), kubeletInputs).catch(
    (error: unknown) =>
      onWarning(
        `cannot save the choice in ${settings.stateDir}, so the next run may choose differently: ${messageOf(error)}`,
      ),
  );
}

/** Waits until the deadline for any address, but as a rule only for `settings.settle` for a better one. */
async function waitForChoice(
  settings: NodeIpSettings,
  review: (network: HostNetwork) => ReviewedChoice,
  deadline: number,
  { onWaiting }: NodeIpOptions,
): Promise<{ network: HostNetwork; reviewed: ReviewedChoice }> {
  let latest!: { network: HostNetwork; reviewed: ReviewedChoice };
  let settledAt = Infinity;
  const look = async (): Promise<string | undefined> => {
    const network = await readHostNetwork(settings.server.map(({ host }) => host));
    latest = { network, reviewed: review(network) };
    const { choice, awaited } = latest.reviewed;
    const doubt = ["all", "settle"].flatMap((wait) => choice.doubts.filter((each) => each.wait === wait))[0];
    const waitsToTheEnd = choice.failure !== undefined || doubt?.wait === "all";
    settledAt = waitsToTheEnd ? Infinity : Math.min(settledAt, foregroundClock.now() + settings.settle);
    return choice.failure ?? doubt?.reason ?? awaited;
  };
  await pollUntilClear(look, {
    intervalMs: POLL_INTERVAL_MS,
    deadline: () => Math.min(deadline, settledAt),
    onWaiting,
  });
  return latest;
}
