import { setTimeout as sleep } from "node:timers/promises";
import { hasStatusCode, OutcomeUnknownError, UnavailableError } from "../api/errors.js";
import { ADDRESSES_ANNOTATION, writeAddressList } from "../api/node-addresses.js";
import { paint } from "../base/colour.js";
import { ConfigError, messageOf } from "../base/errors.js";
import { MissingFileError } from "../base/files.js";
import { MINUTE } from "../base/time/clock.js";
import { parseDuration } from "../base/time/duration.js";
import { readSettings } from "../config/settings.js";
import { Session } from "../kube/session.js";
import { type AddressChoice, chooseAddresses } from "../node-ip/choose.js";
import { recall, remember, writeEnvFile } from "../node-ip/files.js";
import { type HostNetwork, readHostNetwork } from "../node-ip/host-network.js";
import { type KubeletGuess, predictKubelet } from "../node-ip/kubelet-guess.js";
import { NODE_IP_CONFIG_KIND, NODE_IP_SETTINGS, type NodeIpSettings } from "../node-ip/settings.js";
import { type Format, renderData, renderTable, Waiting } from "./output.js";

/** Longer than DHCP clients take to give up, and than a kubelet takes to register. */
const DEFAULT_WAIT_MS = 5 * MINUTE;
const POLL_MS = 250;

export type NodeIpFlags = {
  readonly explain?: boolean;
  readonly wait?: string | true;
  readonly forget?: boolean;
  readonly publish?: boolean;
  readonly output?: Format;
};

export async function runNodeIp(flags: NodeIpFlags): Promise<void> {
  const { values: settings } = await readSettings(NODE_IP_SETTINGS, NODE_IP_CONFIG_KIND, flags);
  if (flags.explain && flags.publish)
    throw new ConfigError("--explain changes nothing, so it cannot go with --publish");
  const deadline =
    performance.now() + (flags.wait === true ? DEFAULT_WAIT_MS : flags.wait ? parseDuration(flags.wait) : 0);
  const { survey, outcome } = await waitForChoice(
    settings,
    flags.forget ? [] : await recall(settings.stateDir),
    deadline,
  );
  const { addresses, verdicts: candidates, failure } = outcome;

  if (!flags.explain) {
    if (failure) throw new Error(`${failure}\n${renderCandidates(outcome).trimEnd()}`);
    await remember(settings.stateDir, addresses).catch((error: unknown) =>
      console.error(`warning: the choice is not remembered: ${messageOf(error)}`),
    );
    if (settings.envFile) await writeEnvFile(settings.envFile, addresses);
    if (flags.publish) await publish(settings, addresses, deadline);
  }
  const kubelet = flags.explain ? await predictKubelet(settings.nodeName, survey.links) : undefined;
  const data = { nodeIp: addresses.join() || null, addresses, failure: failure ?? null, candidates, kubelet };
  process.stdout.write(
    flags.output ? renderData(data, flags.output) : kubelet ? renderExplanation(outcome, kubelet) : `${data.nodeIp}\n`,
  );
  process.exitCode = failure ? 1 : 0;
}

async function waitForChoice(
  settings: NodeIpSettings,
  remembered: readonly string[],
  deadline: number,
): Promise<{ survey: HostNetwork; outcome: AddressChoice }> {
  const waiting = new Waiting();
  for (let settledAt = Infinity; ; await sleep(POLL_MS)) {
    const survey = await readHostNetwork(settings.server.map(({ host }) => host));
    const outcome = chooseAddresses(survey, settings, remembered);
    settledAt = outcome.failure ? Infinity : Math.min(settledAt, performance.now() + settings.settle);
    const holdUp = outcome.failure ?? outcome.doubt;
    if (!holdUp || performance.now() >= Math.min(deadline, settledAt)) return { survey, outcome };
    waiting.because(holdUp);
  }
}

/** The kubelet writes its kubeconfig and creates its Node some time after it starts. */
async function publish(settings: NodeIpSettings, addresses: readonly string[], deadline: number): Promise<void> {
  const patch = { metadata: { annotations: { [ADDRESSES_ANNOTATION]: writeAddressList(addresses) } } };
  for (const waiting = new Waiting(); ; await sleep(4 * POLL_MS)) {
    try {
      const session = await Session.open(settings, { discover: false });
      return void (await session.api.patch(`/api/v1/nodes/${settings.nodeName}`, patch).finally(() => session.close()));
    } catch (error) {
      const isUnregistered = hasStatusCode(error, 404);
      const isPassing = [MissingFileError, UnavailableError, OutcomeUnknownError].some((kind) => error instanceof kind);
      const hint = hasStatusCode(error, 403) ? "; check --node-name" : "";
      const cause = isUnregistered ? `there is no Node "${settings.nodeName}" yet` : messageOf(error) + hint;
      if (!isUnregistered && !isPassing) throw new Error(`cannot publish: ${cause}`);
      if (performance.now() >= deadline) throw new Error(`cannot publish: ${cause}; --wait waits for it`);
      waiting.because(cause);
    }
  }
}

function renderCandidates({ verdicts }: AddressChoice): string {
  const rows = verdicts.map(({ address, prefixLength, link, origin, chosen, why }) => [
    `${chosen ? "*" : " "} ${address}/${prefixLength}`,
    link,
    origin,
    chosen ? `${paint("green", "chosen")}: ${why}` : why,
  ]);
  return renderTable([["  ADDRESS", "LINK", "FROM", "VERDICT"], ...rows]);
}

function renderExplanation(outcome: AddressChoice, kubelet: readonly KubeletGuess[]): string {
  const { failure, addresses } = outcome;
  const guesses = kubelet.map(({ cloudProvider, nodeIp, address, how }) => [
    cloudProvider,
    nodeIp,
    address ?? "none",
    how,
  ]);
  return [
    failure ? `${paint("red", "No choice:")} ${failure}\n` : `--node-ip=${addresses.join()}\n`,
    renderCandidates(outcome),
    `A stock kubelet would report:\n${renderTable([["PROVIDER", "--NODE-IP", "ADDRESS", "WHY"], ...guesses])}`,
  ].join("\n");
}
