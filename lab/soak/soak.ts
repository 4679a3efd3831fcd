// Runs rounds of faults under Service churn. A round inflicts one fault of the control plane and one of a node, holds them,
// repairs them, and waits until all is right again. The seed fixes the faults and the writes, though not the timing.
import type { Random } from "../../src/base/time/clock.js";
import { LabService, remote } from "../cluster/services.js";
import { AT } from "../nodes/site.js";
import { seededRandom } from "../sim/clock.js";
import { sleep, waitFor } from "../wait.js";
import { Bystanders } from "./bystanders.js";
import { Churn } from "./churn.js";
import { CONTROL_PLANE_FAULTS, NODE_FAULTS, type SoakFault, type Stage } from "./faults.js";
import { MAX_STALE_MS, Observer } from "./observer.js";
import { type Scene, startScene } from "./scene.js";
import { Usage } from "./usage.js";

/** Half of the faults outlast the limit on staleness, so that silence about them would be caught. */
const LONG_HOLD_MS = MAX_STALE_MS + 6000;
const SHORT_HOLD_MS = 8000;
/** This covers the longest pause after a refusal, 45 s, and an ejected replica's return. */
const RECOVERY_TIMEOUT_MS = 90_000;

export interface SoakOptions {
  readonly seed: number;
  /** No round begins after this long. */
  readonly durationMs: number;
  /** Only the faults of the control plane whose names contain this are drawn. */
  readonly only?: string | undefined;
  print(line: string): void;
}

export interface SoakResult {
  readonly rounds: number;
  readonly comparisons: number;
  readonly violations: readonly string[];
}

export async function soak({ seed, durationMs, only = "", print }: SoakOptions): Promise<SoakResult> {
  const random = seededRandom(seed);
  const controlPlaneFaults = drawFrom(
    Object.entries(CONTROL_PLANE_FAULTS).filter(([name]) => name.includes(only)),
    random,
  );
  const nodeFaults = drawFrom(Object.entries(NODE_FAULTS), random);
  print(`seed ${seed}`);
  const scene = await startScene();
  const { api, steady, controller } = scene;
  const web = await LabService.apply(api, "web", { endpoints: [remote(0)] });
  const bystanders = await Bystanders.start(scene.cluster, steady);
  const startedAt = performance.now();
  const note = (line: string): void =>
    print(`${((performance.now() - startedAt) / 1000).toFixed(0).padStart(5)} s  ${line}`);
  const [churn, observer] = [await Churn.start(api, seededRandom(seed + 1)), new Observer(scene, note)];
  const usages = [
    new Usage("balancer", steady.balancer.process),
    new Usage("proxy", steady.proxy.process),
    new Usage("controller", controller),
  ];

  let rounds = 0;
  try {
    for (; performance.now() - startedAt < durationMs; rounds++) {
      const ofProxy = scene.cluster.replicaAt(
        await waitFor("the proxy's apiserver", async () => (await steady.proxy.status()).apiserver),
      );
      // A client stays where the last fault left it, so the proxy's replica and the pod's are struck in turn.
      const replica = (rounds % 2 === 1 && bystanders.inPod.replica) || ofProxy;
      const faults = [controlPlaneFaults.next().value, nodeFaults.next().value];
      await runRound(
        { ...scene, replica, churn, observer, bystanders },
        faults,
        random() < 0.5 ? LONG_HOLD_MS : SHORT_HOLD_MS,
        note,
      );
      churn.isPaused = true;
      await untilRecovered(scene, observer, web);
      for (const violation of await bystanders.judgeRound()) note(`VIOLATION: ${violation}`);
      note(`all is right; ${usages.map((usage) => usage.sample()).join(", ")}`);
      churn.isPaused = false;
    }
  } catch (error) {
    observer.violations.push(
      `round ${rounds + 1} did not end: ${error instanceof Error ? `${error.message} (${error.cause})` : error}`,
    );
    for (const node of [steady, scene.restarted])
      note(`${node.name} says:\n${(await node.status()).text}\n${node.proxy.process.stderr.slice(-3000)}`);
  } finally {
    await Promise.all([churn.stop(), observer.stop()]);
    scene.webhooks.close();
    await scene.cluster.close();
  }
  const silent = (observer.longestSilentMs / 1000).toFixed(1);
  note(
    `${rounds} rounds, ${churn.writes} changes, of which ${churn.failedWrites} failed, and ${observer.comparisons} comparisons`,
  );
  note(`nothing was wrong in silence for longer than ${silent} s`);
  note(
    `${bystanders.healthyConnectionsEnded} healthy connections ended, and ejections caused ${bystanders.listsAfterEjection} full lists`,
  );
  return {
    rounds,
    comparisons: observer.comparisons,
    violations: [...observer.violations, ...bystanders.violations, ...usages.flatMap((usage) => usage.violations())],
  };
}

type NamedFault = readonly [name: string, inflict: SoakFault];

async function runRound(
  stage: Stage,
  faults: readonly NamedFault[],
  holdMs: number,
  note: (line: string) => void,
): Promise<void> {
  note(`${faults.map(([name]) => name).join("; ")} (the replica in use is ${stage.replica.name})`);
  const repairs = [];
  for (const [, inflict] of faults) repairs.push(await inflict(stage));
  await sleep(holdMs);
  const codes = await Promise.all([stage.steady, stage.restarted].map(async (node) => (await node.status()).code));
  note(`the nodes' status exits with ${codes.join(" and ")}; the faults end`);
  for (const repair of repairs) await repair();
}

async function untilRecovered(
  { cluster, steady, restarted }: Scene,
  observer: Observer,
  web: LabService,
): Promise<void> {
  await cluster.allListed();
  const check = async (): Promise<true> => {
    const wrong = await observer.unrecovered();
    for (const { name, site, balancer } of [steady, restarted]) {
      const { replicas } = await balancer.status();
      if (replicas.some(({ state, drained }) => state !== "healthy" || drained))
        wrong.push(`${name} still avoids a replica`);
      if (String(await site.from.pod.reach({ host: web.clusterIp(), port: 80 }, 1)) !== AT.remote(0)[4])
        wrong.push(`a pod on ${name} does not reach a Service`);
      const answer = await site.from.node.get(`http://${cluster.serviceAddress}/`);
      if (!answer.body.includes("HTTPS server"))
        wrong.push(`the kubernetes ClusterIP on ${name} leads to no apiserver`);
    }
    if (wrong.length > 0) throw new Error(wrong.join("; "));
    return true;
  };
  await waitFor("all to be right again", check, RECOVERY_TIMEOUT_MS);
}

/** Draws without replacement, so that every fault comes once before any comes twice. */
function* drawFrom(all: readonly NamedFault[], random: Random): Generator<NamedFault, never> {
  if (all.length === 0)
    throw new Error(`no fault has that name; they are: ${Object.keys(CONTROL_PLANE_FAULTS).join(", ")}`);
  for (;;) for (const left = [...all]; left.length > 0;) yield* left.splice(Math.floor(random() * left.length), 1);
}
