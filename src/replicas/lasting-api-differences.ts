import { setTimeout as sleep } from "node:timers/promises";
import { type ObservedReplica, observeApis } from "./observe/observe.js";
import { describeFinding, type Finding, type TopicResult } from "./report.js";
import { compare } from "./compare/compare.js";
import { APIS, STORAGE_VERSIONS } from "./compare/comparisons.js";

/** A CRD reaches each replica by its own watch, so a difference in one counts only if it outlasts these pauses. */
const CONFIRMATIONS_MS = [250, 750, 1500];
/** A built-in group is compiled in, and so cannot be in the middle of a change. */
const BUILT_IN =
  /^[a-z]+(\.(apps|autoscaling|batch|policy|(admissionregistration|apiextensions|apiregistration|authentication|authorization|certificates|coordination|discovery|events|flowcontrol\.apiserver|internal\.apiserver|networking|node|rbac\.authorization|resource|scheduling|storage|storagemigration)\.k8s\.io))?(\/|$)/;

/** Compares what the replicas serve and how they store it, and leaves out the differences that are transient. */
export async function compareApis(
  observed: readonly ObservedReplica[],
  isExplained: (finding: Finding) => boolean,
): Promise<TopicResult[]> {
  const compareBoth = (replicas: readonly ObservedReplica[]): TopicResult[] =>
    [APIS, STORAGE_VERSIONS]
      .map((each) => compare(each, replicas))
      .map((result) => ({ ...result, findings: result.findings.filter((each) => !isExplained(each)) }));
  const mayBeTransient = ({ subject }: Finding): boolean => !BUILT_IN.test(subject);
  let results = compareBoth(observed);
  for (const pauseMs of CONFIRMATIONS_MS) {
    if (!results.some(({ findings }) => findings.some(mayBeTransient))) break;
    await sleep(pauseMs);
    const recheckStorage = results[1]?.findings.some(mayBeTransient);
    const again = await Promise.all(
      observed.map(async (each) => ({
        ...each,
        ...(await observeApis(each, async () => (recheckStorage ? undefined : each.storage))),
      })),
    );
    const lasting = new Set(compareBoth(again).flatMap(({ findings }) => findings.map(describeFinding)));
    results = results.map((result) => ({
      ...result,
      findings: result.findings.filter((each) => !mayBeTransient(each) || lasting.has(describeFinding(each))),
    }));
  }
  return results;
}
