// A control-plane node in memory, behind the ports of `maintain`: its apiserver, the kubelet that restarts that, etcd, and the API's objects.
import type { Maintenance } from "../../src/api/annotations/maintenance.js";
import type { EtcdMember } from "../../src/inspect/cluster/etcd.js";
import {
  planBlindShutdown,
  planBoot,
  planEnd,
  planMaintenance,
  planShutdown,
} from "../../src/migrate/maintenance/plans.js";
import type { MaintenancePorts, ObservedControlPlane } from "../../src/migrate/maintenance/state.js";
import { carryOut, type ChangePlan } from "../../src/migrate/plan.js";

const START_UP_MS = 5000;

export const replica = (name: string, more = {}) => ({
  ...{ name, address: `${name}:6443`, whyNotServing: undefined, isDrained: false, maintenance: undefined },
  ...more,
});

export const member = (name: string, more = {}): EtcdMember => ({
  ...{
    id: name,
    name,
    url: name,
    isOnThisNode: name === "cp-1",
    isVoter: true,
    isLeader: false,
    raftIndex: 9,
    trouble: undefined,
  },
  ...more,
});

export class MaintenanceModel {
  now = Date.UTC(2030, 0, 1);
  isDrained = false;
  maintenance: Maintenance | undefined;
  leaseHolder: string | undefined;
  leader = "cp-1";
  /** Busy clients are on an apiserver that has served while it was not drained. */
  apiserver = { pid: 1, startedAt: this.now - 60_000, signalledAt: Infinity, hasClients: true };
  isBroken = false;
  isKubeletActive = true;
  onRestart = () => {};
  manifestChangedAt = 0;
  disagreement: string | undefined;
  /** It replaces facts that `observe` would give. */
  facts: Partial<ObservedControlPlane> = {};
  changesUntilKilled = Infinity;
  command = () => {};
  commandsRun = 0;
  /** Each is something that would have failed a client's request. */
  readonly harms: string[] = [];
  readonly warnings: string[] = [];

  get state() {
    return { isDrained: this.isDrained, stage: this.maintenance?.stage, leaseHolder: this.leaseHolder };
  }

  async maintain(...command: string[]) {
    const observed = this.observe();
    await this.run(planMaintenance(observed, command));
    if (command.length > 0) await this.run(planEnd(observed, "command"));
  }

  end() {
    return this.run(planEnd(this.observe(), this.maintenance?.stage));
  }

  async reboot({ isApiSilent = false } = {}) {
    const observed = this.observe();
    await this.run(isApiSilent ? planBlindShutdown(observed.node, "timed out") : planShutdown(observed));
    this.stopEtcd();
    this.restartApiserver();
    await this.run(planBoot(this.observe()));
  }

  restartApiserver() {
    this.onRestart();
    this.apiserver = {
      pid: this.apiserver.pid + 1,
      startedAt: ++this.now,
      signalledAt: Infinity,
      hasClients: !this.isDrained,
    };
  }

  private observe() {
    const node = {
      observedAt: ++this.now,
      settings: { kubernetesDir: "/etc/kubernetes" },
      balancer: {},
      unit: () => ({ isActive: this.isKubeletActive }),
      programs: this.ports.host.programs,
    };
    const { isDrained, maintenance, leaseHolder } = this;
    const own = replica("cp-1", { isDrained, maintenance, whyNotServing: this.whyNotServing() });
    return {
      ...{
        node,
        own,
        others: [replica("cp-2"), replica("cp-3")],
        hasCrds: true,
        leaseHolder,
        etcd: this.etcd(),
        fleet: [],
      },
      ...this.facts,
    } as unknown as ObservedControlPlane;
  }

  private run(plan: ChangePlan<MaintenancePorts>) {
    const narrator = { action() {}, waiting() {}, warn: (warning: string) => this.warnings.push(warning) };
    return carryOut(plan, this.ports, { dryRun: false, force: false, narrator });
  }

  private etcd() {
    return { value: ["cp-1", "cp-2", "cp-3"].map((name) => member(name, { isLeader: name === this.leader })) };
  }

  private whyNotServing() {
    const { startedAt, signalledAt } = this.apiserver;
    return this.isBroken || signalledAt < Infinity || this.now < startedAt + START_UP_MS
      ? "cp-1 is unready"
      : undefined;
  }

  private stopEtcd() {
    if (this.leader === "cp-1") this.harms.push("etcd's leader stopped");
    if (this.apiserver.hasClients && !this.isBroken) this.harms.push("etcd stopped under an apiserver with clients");
  }

  private change<T>(work: () => T): T {
    if (this.changesUntilKilled-- <= 0) throw new Error("killed");
    return work();
  }

  private readonly ports: MaintenancePorts = {
    clock: {
      now: () => this.now,
      wallTime: () => this.now,
      after: (ms, action) => ((this.now += ms), queueMicrotask(action), () => {}),
    },
    waiting() {},
    runCommand: async () =>
      this.change(() => {
        this.stopEtcd();
        this.commandsRun++;
        this.command();
      }),
    host: {
      unit: async () => ({ isActive: this.isKubeletActive }) as never,
      isShuttingDown: async () => false,
      read: async () => ({ value: { text: "", realPath: "", changedAt: this.manifestChangedAt } }),
      programs: (name) => (name === "kube-apiserver" ? [this.apiserver] : []),
      stopProgram: () =>
        this.change(() => {
          const { signalledAt } = this.apiserver;
          if (signalledAt === Infinity)
            return void Object.assign(this.apiserver, { signalledAt: this.now, hasClients: false });
          if (this.now - signalledAt < 10_000) this.harms.push("a second signal cut the last requests short");
          this.restartApiserver();
        }),
    },
    api: {
      takeLease: async () => void this.change(() => (this.leaseHolder = "cp-1")),
      releaseLease: async () => this.change(() => (this.leaseHolder = undefined)),
      record: async (maintenance) => void this.change(() => Object.assign(this, { maintenance, isDrained: true })),
      readMaintenance: async () => this.maintenance,
      putInService: async (isDrained) =>
        this.change(() => {
          if (this.whyNotServing()) this.harms.push("a replica that does not serve was undrained");
          Object.assign(this, { isDrained, maintenance: undefined, facts: { ...this.facts, isForgotten: false } });
          this.apiserver.hasClients = !isDrained;
        }),
      apiserverPort: async () => (this.apiserver.signalledAt < Infinity ? "closed" : "open"),
      whyNotServing: async () => this.whyNotServing(),
      whyDisagreeing: async () => this.disagreement,
      etcdMembers: async () => this.etcd(),
      moveLeader: async (_, to) => void this.change(() => (this.leader = to.name)),
    },
  };
}
