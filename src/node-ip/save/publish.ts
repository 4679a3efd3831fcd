import { hasStatusCode, OutcomeUnknownError, UnavailableError } from "../../api/errors.js";
import { ADDRESSES_ANNOTATION, writeAddressList } from "../../api/annotations/node-addresses.js";
import { messageOf } from "../../base/errors.js";
import { MissingFileError } from "../../base/files.js";
import { foregroundClock, SECOND, sleep } from "../../base/time/clock.js";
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
  for (; ; await sleep(foregroundClock, RETRY_INTERVAL_MS)) {
    try {
      const session = await openSession();
      await session.api.patch(`/api/v1/nodes/${nodeName}`, patch).finally(() => session.close());
      return;
    } catch (error) {
      const isUnregistered = hasStatusCode(error, 404);
      const cause = isUnregistered ? `there is no Node "${nodeName}" yet` : messageOf(error);
      const failure = `cannot publish ${addresses.join()} on Node ${nodeName}: ${cause}`;
      if (hasStatusCode(error, 403))
        throw new Error(`${failure}; a kubelet's credentials may change only its own Node, so check --node-name`);
      if (!isUnregistered && !TRANSIENT_ERRORS.some((kind) => error instanceof kind)) throw new Error(failure);
      if (foregroundClock.now() >= deadline)
        throw new Error(`${failure}; to keep trying, give --wait, or a longer one`);
      onWaiting(cause);
    }
  }
}
