import type { TableRemoval } from "../../migrate/cleanup.js";
import type { Leftover } from "../../proxy/neighbours/kube-proxy-leftovers.js";

export function renderTableRemoval({ wanted, removed }: TableRemoval): string {
  if (removed.length === 0) return `nothing to remove: there is no table ${wanted.join(" or ")}\n`;
  return removed.map((table) => `table ${table} removed\n`).join("");
}

export function renderRemovedLeftover({ name, nextStep }: Leftover): string {
  return `removed ${name}${nextStep ? `; ${nextStep}` : ""}\n`;
}
