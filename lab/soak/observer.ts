// Checks throughout that each node's rules, and a library cache, match the API within 30 s or say that they may not.
import type { EndpointObject, ObjectMeta, ServiceObject } from "../../src/api/objects.js";
import type { Cache } from "../../src/client/index.js";
import type { Apiserver } from "../cluster/apiserver.js";
import { SERVICES, SLICES } from "../cluster/services.js";
import { sleep } from "../wait.js";
import type { Scene, SoakNode } from "./scene.js";

export const MAX_STALE_MS = 30_000;
const INTERVAL_MS = 1000;
/** A replica that is slower than this is frozen or unplugged. */
const READ_TIMEOUT_MS = 1500;

/** This is a map element from a ClusterIP's TCP port to one of the addresses that the churn makes. */
const CHURNED_ELEMENT = /([\da-f.:]+) \. (?:tcp|6) \. 80 \. \w+ : (10\.1[2-9]\d\.[\d.]+|fd45:[\da-f:]+) /g;

interface Slice {
  readonly metadata: ObjectMeta;
  readonly addressType: string;
  readonly endpoints?: readonly EndpointObject[] | null;
}

/** Each route is a ClusterIP with one of its backends. */
type Routes = ReadonlySet<string>;

/** A subject is something that should follow the API. */
interface Subject {
  readonly name: string;
  routes(): Promise<Routes>;
  /** Resolves to its words if it says that all is well. */
  claimOfHealth(): Promise<string | undefined>;
  /** Each route that is missing or stale has been so since this time. */
  wrongSince: Map<string, number>;
}

export class Observer {
  readonly violations: string[] = [];
  /** The API's state is never read from these replicas, since they have diverged. */
  readonly distrusted = new Set<Apiserver>();
  comparisons = 0;
  /** Nothing was wrong for longer than this without saying so. */
  longestSilentMs = 0;
  private readonly subjects: Subject[];
  private expected: Routes = new Set();
  private isStopped = false;
  private readonly running: Promise<void>;

  constructor(
    private readonly scene: Scene,
    private readonly note: (line: string) => void,
  ) {
    const { api, steady, restarted } = scene;
    this.subjects = [kernelOf(steady), kernelOf(restarted), cachesOf(api.cache(SERVICES), api.cache(SLICES))];
    this.running = this.run();
  }

  /** Returns what is wrong or is said to be, which is nothing once the faults and the churn have ended. */
  async unrecovered(): Promise<string[]> {
    const states = await Promise.all(
      this.subjects.map(async (subject) => {
        if (subject.wrongSince.size > 0)
          return `${subject.name} is wrong about ${[...subject.wrongSince.keys()].join(", ")}`;
        return (await subject.claimOfHealth()) === undefined ? `${subject.name} says that it may be wrong` : [];
      }),
    );
    return states.flat();
  }

  stop(): Promise<void> {
    this.isStopped = true;
    return this.running;
  }

  private async run(): Promise<void> {
    for (; !this.isStopped; await sleep(INTERVAL_MS)) {
      // While no replica answers, nothing can change either.
      this.expected = (await this.readApi()) ?? this.expected;
      await Promise.all(this.subjects.map((subject) => this.compare(subject)));
    }
  }

  private async compare(subject: Subject): Promise<void> {
    const [actual, now] = [await subject.routes(), performance.now()];
    const wrong = [...actual, ...this.expected].filter((route) => actual.has(route) !== this.expected.has(route));
    subject.wrongSince = new Map(wrong.map((route) => [route, subject.wrongSince.get(route) ?? now]));
    this.comparisons++;
    const wrongMs = now - Math.min(now, ...subject.wrongSince.values());
    if (wrongMs <= this.longestSilentMs && wrongMs <= MAX_STALE_MS) return;
    const claim = await subject.claimOfHealth();
    // It may have caught up, and rightly claim health, since its routes were read.
    const again = await subject.routes();
    const isStillWrong = ([route, since]: [string, number]): boolean =>
      now - since === wrongMs && again.has(route) === actual.has(route);
    if (claim === undefined || ![...subject.wrongSince].some(isStillWrong)) return;
    this.longestSilentMs = Math.max(this.longestSilentMs, wrongMs);
    if (wrongMs <= MAX_STALE_MS) return;
    this.violations.push(`${subject.name} was wrong in silence for ${Math.round(wrongMs / 1000)} s`);
    this.note(`VIOLATION: ${this.violations.at(-1)}, about ${wrong.join(", ")}. It said:\n${claim}`);
    subject.wrongSince.clear();
  }

  private async readApi(): Promise<Routes | undefined> {
    const read = async (replica: Apiserver): Promise<Routes> => {
      const [services, slices] = await Promise.all(
        [SERVICES, SLICES].map(async (path) => JSON.parse((await replica.request(path)).body).items),
      );
      return routesIn(services, slices);
    };
    const trusted = this.scene.cluster.replicas.filter((replica) => !this.distrusted.has(replica));
    for (const replica of trusted) {
      const routes = await Promise.race([read(replica).catch(() => undefined), sleep(READ_TIMEOUT_MS, undefined)]);
      if (routes && !this.distrusted.has(replica)) return routes;
    }
    return undefined;
  }
}

function routesIn(services: readonly ServiceObject[], slices: readonly Slice[]): Routes {
  const ips = new Map(services.map(({ metadata, spec }) => [metadata.name, spec?.clusterIPs]));
  return new Set(
    slices.flatMap(({ metadata, addressType, endpoints }) => {
      const name = metadata.labels?.["kubernetes.io/service-name"] ?? "";
      return name.startsWith("churn-") && ips.has(name)
        ? (endpoints ?? []).map(
            ({ addresses }) => `${ips.get(name)?.[addressType === "IPv4" ? 0 : 1]} to ${addresses?.[0]}`,
          )
        : [];
    }),
  );
}

/** The host's own nft reads the rules, so that none of the proxy's code has a say. */
function kernelOf(node: SoakNode): Subject {
  return {
    name: node.name,
    wrongSince: new Map(),
    async routes() {
      const listing = await node.site.node.run(["nft", "list", "ruleset"]);
      const elements = listing.matchAll(CHURNED_ELEMENT);
      return new Set(Array.from(elements, ([, frontend, backend]) => `${frontend} to ${backend}`));
    },
    claimOfHealth: () => node.status().then(({ code, text }) => (code === 0 ? text : undefined)),
  };
}

function cachesOf(services: Cache<ServiceObject>, slices: Cache<Slice>): Subject {
  return {
    name: "the library",
    wrongSince: new Map(),
    routes: async () => routesIn(services.list(), slices.list()),
    claimOfHealth: async () => (services.stale || slices.stale ? undefined : "neither cache is stale"),
  };
}
