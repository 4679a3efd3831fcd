import { FAMILIES } from "../../base/subnet.js";
import { transactionsFor } from "../../kernel/nftables/ruleset/commands.js";
import { DesiredRuleset } from "../../kernel/nftables/ruleset/desired-ruleset.js";
import { printCommand } from "../../kernel/nftables/ruleset/print.js";
import { proxyTable } from "../../kernel/nftables/tables.js";
import { allBaseSets } from "../nftables/base-sets.js";
import { frontendObjects } from "../nftables/frontend-objects.js";
import type { Frontend } from "../routing/frontends.js";

/** Gives what these frontends add to a node's tables, as nft commands. */
export function rulesFor(frontends: readonly Frontend[]): string[] {
  return FAMILIES.flatMap((family) => {
    const desired = new DesiredRuleset();
    // Every table has these sets, so they count as written already.
    desired.replace([], allBaseSets(family));
    desired.takeChanges();
    for (const frontend of frontends) {
      if (frontend.family === family) desired.replace([], frontendObjects(frontend));
    }
    const commands = transactionsFor(desired.takeChanges()).flat();
    return commands.filter(({ verb }) => verb !== "flush chain").map((each) => printCommand(proxyTable(family), each));
  });
}
