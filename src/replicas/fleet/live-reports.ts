// Asks every node's balancer for its report, and follows the answers as they reach the Nodes.
import { readReport, REPORT_ANNOTATION } from "../../api/annotations/balancer-report.js";
import { MAX_FOLLOW_MS, reportRequestAnnotation } from "../../api/annotations/report-request.js";
import { FORGOTTEN_ANNOTATION, REPLICAS, REPORT_REQUEST_NAME } from "../../api/kubemoor.js";
import { isReady, type NodeObject, type ObjectMeta, referenceTo } from "../../api/objects.js";
import { hasStatusCode } from "../../api/errors.js";
import { messageOf } from "../../base/errors.js";
import { countOf } from "../../base/text.js";
import { foregroundClock, MINUTE, SECOND } from "../../base/time/clock.js";
import { pollUntilClear } from "../../base/time/poll.js";
import { silentLog } from "../../daemon/log.js";
import { Problems } from "../../daemon/problems.js";
import type { Informer } from "../../kube/informer.js";
import type { Session } from "../../kube/session.js";
import { patchReplica } from "../change/target.js";
import type { ReportingNode } from "./verdicts.js";

/** Each report is a write of a Node, which every watcher of Nodes receives. 5,000 kubelets renew 500 Leases a second. */
const REPORTS_PER_SECOND = 100;
/** A balancer probes every replica before it answers, which takes up to 4 s where one is silent. */
const ANSWER_TIMEOUT_MS = 6 * SECOND;
/** A node that is not Ready is usually off, and should not hold a command up. But its balancer may work, and then answers at once. */
const UNREADY_TIMEOUT_MS = 2 * SECOND;
/** Two minutes allow for a list of 5,000 Nodes. */
const LIST_TIMEOUT_MS = 2 * MINUTE;
/** A look costs no request. */
const POLL_MS = 100;

/** No replica can have this address. An earlier release takes the object for a forgotten replica's, and so ignores it. */
const REQUEST_OBJECT = { name: REPORT_REQUEST_NAME, objectName: REPORT_REQUEST_NAME, address: "0.0.0.0:0" };

export interface Progress {
  warn(warning: string): void;
  waiting(reason: string): void;
}

interface WatchedNode {
  readonly metadata: ObjectMeta;
  readonly isReady: boolean;
}

export class LiveReports {
  /** `before` holds the reports that the Nodes had when they were last asked. */
  private before: ReadonlyMap<string | undefined, string | undefined> | undefined;
  private lastReportStartsAt = -Infinity;
  private readonly informer: Informer<WatchedNode>;

  private constructor(
    private readonly session: Session,
    private readonly progress: Progress,
  ) {
    const problems = new Problems({ ...silentLog, warn: (_, message) => progress.warn(message) });
    this.informer = session.informer("/api/v1/nodes", { what: "Nodes", problems, keep: trim, onChange() {} });
  }

  /** Rejects, and does no `work`, if the Nodes cannot be listed. */
  static async during<T>(session: Session, progress: Progress, work: (live: LiveReports) => Promise<T>): Promise<T> {
    const live = new LiveReports(session, progress);
    try {
      await live.untilListed();
      return await work(live);
    } finally {
      await live.close();
    }
  }

  get nodes(): ReportingNode[] {
    const all = this.informer.list().map(({ metadata, isReady }) => ({
      name: metadata.name ?? "",
      metadata,
      isReady,
      hasAnswered: this.hasAnswered(metadata),
      report: readReport(metadata).report,
    }));
    return all.sort((a, b) => (a.name < b.name ? -1 : 1));
  }

  /** With `awaitsNewcomers`, a node with no report is waited for too, since its balancer may only just have started. */
  mayYetAnswer(awaitsNewcomers: boolean = true): boolean {
    const waitedMs = foregroundClock.now() - this.lastReportStartsAt;
    const isOutstanding = ({ metadata, isReady }: WatchedNode): boolean =>
      waitedMs < (isReady ? ANSWER_TIMEOUT_MS : UNREADY_TIMEOUT_MS) &&
      !this.hasAnswered(metadata) &&
      ((isReady && awaitsNewcomers) || metadata.annotations !== undefined);
    return this.informer.list().some(isOutstanding);
  }

  /** For `followMs`, each balancer also reports when it has left a drained replica. */
  async ask(followMs: number = 0): Promise<void> {
    const { spreadMs } = this;
    const askedAt = new Date().toISOString();
    const request = reportRequestAnnotation({ askedAt, spreadMs, followMs: Math.min(followMs, MAX_FOLLOW_MS) });
    this.before = new Map(
      this.informer.list().map(({ metadata }) => [metadata.name, metadata.annotations?.[REPORT_ANNOTATION]]),
    );
    await patchReplica(this.session.api, REQUEST_OBJECT, {
      metadata: { annotations: { ...request, [FORGOTTEN_ANNOTATION]: askedAt } },
      spec: { drained: true },
    });
    this.lastReportStartsAt = foregroundClock.now() + spreadMs;
  }

  /** Resolves once every node has answered, or has had the time to. */
  async askAndWait({ awaitsNewcomers = true } = {}): Promise<ReportingNode[]> {
    await this.ask();
    const { spreadMs } = this;
    if (spreadMs > SECOND)
      this.progress.waiting(
        `${countOf(this.informer.list().length, "node")} will report within ${Math.ceil(spreadMs / SECOND)} s`,
      );
    await pollUntilClear(async () => this.mayYetAnswer(awaitsNewcomers) || undefined, {
      intervalMs: POLL_MS,
      deadline: Infinity,
    });
    return this.nodes;
  }

  private get spreadMs(): number {
    return (this.informer.list().length / REPORTS_PER_SECOND) * SECOND;
  }

  private hasAnswered({ name, annotations }: ObjectMeta): boolean {
    return this.before !== undefined && annotations?.[REPORT_ANNOTATION] !== this.before.get(name);
  }

  private async untilListed(): Promise<void> {
    const { informer } = this;
    const deadline = foregroundClock.now() + LIST_TIMEOUT_MS;
    await pollUntilClear(async () => !informer.isSettled || undefined, { intervalMs: POLL_MS, deadline });
    if (!informer.hasSynced) throw informer.failure ?? new Error("the Nodes could not be listed in time");
  }

  private async close(): Promise<void> {
    this.informer.close();
    if (!this.before) return;
    await this.session.api.delete(`${REPLICAS}/${REPORT_REQUEST_NAME}`).catch((error: unknown) => {
      // Another command has deleted it, or this one was not allowed to create it.
      if (hasStatusCode(error, 403, 404)) return;
      this.progress.warn(`APIServerReplica ${REPORT_REQUEST_NAME} stays, and does no harm: ${messageOf(error)}`);
    });
  }
}

function trim(node: NodeObject): WatchedNode {
  const report = node.metadata.annotations?.[REPORT_ANNOTATION];
  const annotations = report === undefined ? undefined : { [REPORT_ANNOTATION]: report };
  return { metadata: { ...referenceTo(node.metadata), annotations }, isReady: isReady(node) };
}
