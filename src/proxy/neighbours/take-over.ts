// Once our lease runs out, any rules of kube-proxy's come first, and the kernel cannot tell whether a kube-proxy still updates them.
// So the translation of one that has stopped is removed. Its filter rules, which a firewall or a CNI may need, are `cleanup`'s job.
import { messageOf } from "../../base/errors.js";
import { FAMILIES } from "../../base/subnet.js";
import { SECOND, sleep, systemClock } from "../../base/time/clock.js";
import { PeriodicTask } from "../../base/time/periodic-task.js";
import type { Log } from "../../daemon/log.js";
import type { Port } from "../../daemon/port.js";
import type { Problems } from "../../daemon/problems.js";
import { hasLegacyChain } from "../../kernel/legacy-iptables.js";
import { hasLink } from "../../kernel/links.js";
import { NftablesClient } from "../../kernel/nftables/client.js";
import { KUBE_PROXY_TABLES, type TableName } from "../../kernel/nftables/tables.js";
import { IPTABLES_ENTRY_CHAIN, IPVS_LINK } from "./kube-proxy-leftovers.js";

const TOPIC = "kube-proxy's rules";
/** A look is a few small reads. It finds a kube-proxy that has started, or a cleanup that has been run. */
const LOOK_INTERVAL_MS = 10 * SECOND;
/** A kube-proxy that could not open its metrics port tries again every 5 s. */
const PORT_OFFER_MS = 6 * SECOND;

interface EntryChain {
  readonly table: TableName;
  readonly name: string;
}

const ENTRY_CHAINS: readonly EntryChain[] = [
  ...KUBE_PROXY_TABLES.map((table) => ({ table, name: "services" })),
  ...(["ip nat", "ip6 nat"] as const).map((table) => ({ table, name: IPTABLES_ENTRY_CHAIN })),
];

/** A Translation holds the rules of kube-proxy's that would translate a connection. */
interface Translation {
  readonly chains: readonly EntryChain[];
  /** `outOfReach` names rules that only the host's own tools can remove. */
  readonly outOfReach: string | undefined;
}

export interface TakeOverOptions {
  readonly log: Log;
  readonly problems: Problems;
  /** Makes a new port for our metrics, which is kube-proxy's too. It gives undefined if they are off. */
  metricsPort(onOpen: () => void): Port | undefined;
  /** Resolves once our rules serve the node. */
  readonly firstSync: Promise<void>;
  /** Says what only kube-proxy's rules serve, if anything. */
  whyStillNeeded(isIptablesMode: boolean): string | undefined;
  onPinChanged(): void;
}

/** A pod cannot see the host's processes, so a kube-proxy counts as running while it has the metrics port. */
export class TakeOver {
  /** Rules of a stopped kube-proxy remain, so ours must come first with no lease. */
  isPinned = false;
  private port: Port | undefined;
  /** The port was last offered to, or held by, whoever wrote the rules that are there now. */
  private hasOfferedPort = false;
  private readonly nftables = new NftablesClient();
  private readonly task = new PeriodicTask(systemClock, async () => {
    await this.look().catch((error: unknown) =>
      this.pin(`kube-proxy's cannot be read or emptied: ${messageOf(error)}`),
    );
    return LOOK_INTERVAL_MS;
  });

  constructor(private readonly options: TakeOverOptions) {}

  async start(): Promise<void> {
    await this.openPort();
    void this.task.run();
  }

  private async look(): Promise<void> {
    const { log, firstSync, whyStillNeeded } = this.options;
    const translation = await this.findTranslation();
    const isRunning = this.port?.failure !== undefined;
    if (!translation || isRunning) {
      this.hasOfferedPort = isRunning;
      return this.pin(undefined);
    }
    if (!this.port)
      return this.pin("only the port of --metrics-bind-address, which is off, shows whether kube-proxy runs");
    if (!this.hasOfferedPort) return this.offerPort();

    await firstSync;
    const { chains, outOfReach } = translation;
    const obstacle = outOfReach ?? whyStillNeeded(chains.some(({ name }) => name === IPTABLES_ENTRY_CHAIN));
    if (obstacle) return this.pin(obstacle);
    for (const { table, name } of chains) await this.nftables.transact(table, [{ verb: "flush chain", name }]);
    const emptied = chains.map(({ table, name }) => `chain ${name} of table ${table}`).join(", ");
    log.info({}, `kube-proxy has stopped, so its stale rules no longer translate anything: emptied ${emptied}`);
    this.hasOfferedPort = false;
    this.pin(undefined);
  }

  private async findTranslation(): Promise<Translation | undefined> {
    const chains: EntryChain[] = [];
    for (const chain of ENTRY_CHAINS)
      if ((await this.nftables.listDnatTargets(chain.table, chain.name)).length > 0) chains.push(chain);
    if (await hasLink(IPVS_LINK)) return { chains, outOfReach: `kube-proxy has left the link ${IPVS_LINK}` };
    if (FAMILIES.some((family) => hasLegacyChain(family, "nat", IPTABLES_ENTRY_CHAIN)))
      return { chains, outOfReach: "kube-proxy has left chains in iptables-legacy" };
    return chains.length > 0 ? { chains, outOfReach: undefined } : undefined;
  }

  /** We may have got the port first, from a kube-proxy that is running. */
  private async offerPort(): Promise<void> {
    this.port?.close();
    await sleep(systemClock, PORT_OFFER_MS);
    this.hasOfferedPort = true;
    await this.openPort();
  }

  /** A kube-proxy that restarts writes all of its rules again, seconds later. So its old ones are removed as soon as the port is free. */
  private async openPort(): Promise<void> {
    this.port = this.options.metricsPort(() => void this.task.run());
    await this.port?.open();
  }

  private pin(why: string | undefined): void {
    const effect = "this proxy's rules will stay ahead of kube-proxy's even if nothing updates them";
    this.options.problems.set(
      TOPIC,
      why && `${effect}, since ${why}; once kube-proxy has stopped, run kubemoor cleanup kube-proxy`,
    );
    if (this.isPinned === (why !== undefined)) return;
    this.isPinned = why !== undefined;
    this.options.onPinChanged();
  }
}
