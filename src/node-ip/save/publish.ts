import { hasStatusCode, OutcomeUnknownError, UnavailableError } from "../../api/errors.js";
import { ADDRESSES_ANNOTATION, writeAddressList } from "../../api/annotations/node-addresses.js";
import { messageOf } from "../../base/errors.js";
import { MissingFileError } from "../../base/files.js";
import { SECOND } from "../../base/time/clock.js";
import { pollUntilClear } from "../../base/time/poll.js";
import type { Session } from "../../kube/session.js";

/** Each attempt opens a new TLS connection, and a kubelet takes several seconds to register anyway. */
const RETRY_INTERVAL_MS = SECOND;
const TRANSIENT_ERRORS = [MissingFileError, UnavailableError, OutcomeUnknownError];

export interface PublishAddressOptions {
  /** No attempt starts after this time, which is on the monotonic clock. */
  readonly deadline: number;
  openSession(): Promise<Session>;
  onWaiting(reason: string): void;
}

/** Annotates the Node for the controller. It retries, since the kubelet writes its kubeconfig and creates the Node late. */
export async function publishAddresses(
  nodeName: string,
  addresses: readonly string[],
  { deadline, openSession, onWaiting }: PublishAddressOptions,
): Promise<void> {
  const patch = { metadata: { annotations: { [ADDRESSES_ANNOTATION]: writeAddressList(addresses) } } };
  const failure = (cause: string): string => `cannot publish ${addresses.join()} on Node ${nodeName}: ${cause}`;
  const attempt = async (): Promise<string | undefined> => {
    try {
      const session = await openSession();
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
