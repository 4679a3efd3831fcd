import { setTimeout as sleep } from "node:timers/promises";
import { type Observation, observeApis } from "../observe/observe.js";
import { type Checked, describeFinding, type Finding } from "../report.js";
import { APIS, compare, STORAGE_VERSIONS } from "./compare.js";

/** A CRD reaches each replica by its own watch, so a difference in one counts only if it outlasts these pauses. */
const CONFIRMATIONS_MS = [250, 750, 1500];
/** Groups that are compiled in, and so cannot be in the middle of a change. */
const BUILT_IN =
  /^[a-z]+(\.(apps|autoscaling|batch|policy|(admissionregistration|apiextensions|apiregistration|authentication|authorization|certificates|coordination|discovery|events|flowcontrol\.apiserver|internal\.apiserver|networking|node|rbac\.authorization|resource|scheduling|storage|storagemigration)\.k8s\.io))?(\/|$)/;

/** What is served and how it is stored, leaving out the differences that pass by themselves. */
export async function compareApis(observed: readonly Observation[]): Promise<Checked[]> {
  const compareBoth = (seen: readonly Observation[]): Checked[] =>
    [APIS, STORAGE_VERSIONS].map((each) => compare(each, seen));
  const mayPass = ({ subject }: Finding): boolean => !BUILT_IN.test(subject);
  let checks = compareBoth(observed);
  for (const pauseMs of CONFIRMATIONS_MS) {
    if (!checks.some(({ findings }) => findings.some(mayPass))) break;
    await sleep(pauseMs);
    const recheckStorage = checks[1]?.findings.some(mayPass);
    const again = await Promise.all(
      observed.map(async (each) => ({
        ...each,
        ...(await observeApis(each, async () => (recheckStorage ? undefined : each.storage))),
      })),
    );
    const lasting = new Set(compareBoth(again).flatMap(({ findings }) => findings.map(describeFinding)));
    checks = checks.map((check) => ({
      ...check,
      findings: check.findings.filter((each) => !mayPass(each) || lasting.has(describeFinding(each))),
    }));
  }
  return checks;
}
