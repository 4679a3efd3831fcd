// Keeps track of who may still dial a balancer on demand without running the plugin first.
import { MINUTE } from "../../base/time/clock.js";
import type { BalancerUse, Loan } from "./control.js";

/** The plugin that started this balancer speaks to it well within this time, or has been killed. */
const FIRST_USE_MS = MINUTE;

export class Borrowers {
  /** The keys are process ids. Python never renews a certificate, so a credential can be in use for as long as its client runs. */
  private readonly loans = new Map<number, Map<string, Loan>>();
  private idleMs = FIRST_USE_MS;
  private usedAt: number;
  private validUntil = 0;

  /** `now` stops while the machine sleeps, and a credential's expiry does not. So no credential outlasts the balancer. */
  constructor(
    private readonly now: () => number,
    private readonly isRunning: (pid: number) => boolean,
  ) {
    this.usedAt = now();
  }

  lend(
    { clientPid, idleMs, validForMs }: Pick<BalancerUse, "clientPid" | "idleMs" | "validForMs">,
    loan: Loan | undefined,
  ): void {
    const loans = this.loans.get(clientPid) ?? new Map<string, Loan>();
    if (loan) loans.set(loan.client, loan);
    this.loans.set(clientPid, loans);
    this.idleMs = idleMs;
    this.validUntil = Math.max(this.validUntil, this.now() + validForMs);
    this.noteUse();
  }

  recall(client: string): Loan | undefined {
    return [...this.loans.values()].find((loans) => loans.has(client))?.get(client);
  }

  noteUse(): void {
    this.usedAt = this.now();
  }

  /** Says whether the balancer is no longer needed, and drops the credentials of clients that have ended. */
  areAllGone(): boolean {
    for (const pid of this.loans.keys()) if (!this.isRunning(pid)) this.loans.delete(pid);
    return this.loans.size === 0 && this.now() >= Math.max(this.usedAt + this.idleMs, this.validUntil);
  }
}
