import { hasStatusCode, OutcomeUnknownError, UnavailableError } from "../../api/errors.js";
import { ADDRESSES_ANNOTATION, writeAddressList } from "../../api/annotations/node-addresses.js";
import { STATE_FORMAT, stateFileIn } from "../../apiservers/discovery/state-file.js";
import { distinctEndpoints, type Endpoint } from "../../base/address.js";
import { messageOf } from "../../base/errors.js";
import { MissingFileError, readText } from "../../base/files.js";
import { SECOND } from "../../base/time/clock.js";
import { pollUntilClear } from "../../base/time/poll.js";
import { Session } from "../../kube/session.js";
import { findContext } from "../../kubeconfig/find.js";
import type { NodeIpSettings } from "../settings.js";

/** Each attempt opens a new TLS connection, and a kubelet takes several seconds to register anyway. */
const RETRY_INTERVAL_MS = SECOND;
const TRANSIENT_ERRORS = [MissingFileError, UnavailableError, OutcomeUnknownError];

export interface PublishAddressOptions {
  /** No attempt starts after this time, which is on the monotonic clock. */
  readonly deadline: number;
  onWaiting(reason: string): void;
}

/** Annotates the Node for the controller. It retries, since the kubelet writes its kubeconfig and creates the Node late. */
export async function publishAddresses(
  settings: NodeIpSettings,
  addresses: readonly string[],
  { deadline, onWaiting }: PublishAddressOptions,
): Promise<void> {
  const { nodeName } = settings;
  const patch = { metadata: { annotations: { [ADDRESSES_ANNOTATION]: writeAddressList(addresses) } } };
  const failure = (cause: string): string => `cannot publish ${addresses.join()} on Node ${nodeName}: ${cause}`;
  const attempt = async (): Promise<string | undefined> => {
    try {
      const session = await openSession(settings);
      await session.api.patch(`/api/v1/nodes/${nodeName}`, patch).finally(() => session.close());
      return undefined;
    } catch (error) {
      if (hasStatusCode(error, 404)) return `there is no Node "${nodeName}" yet`;
      if (TRANSIENT_ERRORS.some((kind) => error instanceof kind)) return messageOf(error);
      const hint = "; a kubelet's credentials may change only its own Node, so check --node-name";
      throw new Error(failure(messageOf(error)) + (hasStatusCode(error, 403) ? hint : ""));
    }
  };
  const cause = await pollUntilClear(attempt, { intervalMs: RETRY_INTERVAL_MS, deadline, onWaiting });
  if (cause) throw new Error(`${failure(cause)}; to keep trying, give --wait, or a longer one`);
}

/** Here --server is first of all about routes, so it adds to the kubeconfig's servers, where elsewhere it replaces them. */
async function openSession(settings: NodeIpSettings): Promise<Session> {
  const context = await findContext(settings.kubeconfig, settings.context, "give one with --kubeconfig");
  const remembered = await rememberedReplicas(settings.stateDir);
  const server = distinctEndpoints([...settings.server, ...context.servers, context.server, ...remembered]);
  return Session.open({ ...settings, server }, { context, discover: false, dialsDirectly: true });
}

/** The balancer remembers the replicas in the same folder, and need not be running. */
async function rememberedReplicas(stateDir: string): Promise<Endpoint[]> {
  // A file that cannot be read is the balancer's to report.
  const text = await readText(stateFileIn(stateDir)).catch(() => "");
  return STATE_FORMAT.readJson(text).value?.replicas.map(({ ip, port }) => ({ host: ip, port })) ?? [];
}
