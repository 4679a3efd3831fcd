// Decides whether a saved choice still stands. One that rested only on the default route gives way to an anchored address, but
// only at a new boot: hostNetwork pods and the CNI's tunnels hold a running node's address, and a kubelet's restart must not move it.
import type { HostNetwork } from "../host-network.js";
import type { SavedAddress } from "./candidates.js";
import { type AddressChoice, type AddressSelector, chooseAddresses } from "./choose.js";

export interface EarlierChoice {
  readonly addresses: readonly SavedAddress[];
  /** The choice rested only on the default route, and was last used in the boot with this id. */
  readonly provisionalInBoot?: string | undefined;
}

export interface ReviewedChoice {
  readonly choice: AddressChoice;
  /** The choice must give way to an anchored address at a later boot. */
  readonly isProvisional: boolean;
  /** Says why a choice that is kept is worth waiting on for --settle. */
  readonly awaited?: string | undefined;
  readonly warning?: string | undefined;
}

export function reviewChoice(
  network: HostNetwork,
  selector: AddressSelector,
  earlier: EarlierChoice | undefined,
  bootId: string,
): ReviewedChoice {
  const restsOnDefault = ({ isAnchored }: AddressChoice): boolean => network.servers.length > 0 && !isAnchored;
  const fresh = chooseAddresses(network, selector, []);
  if (!earlier) return { choice: fresh, isProvisional: restsOnDefault(fresh) };

  const choice = chooseAddresses(network, selector, earlier.addresses);
  const [before, better] = [earlier.addresses.map(({ ip }) => ip).join(), fresh.addresses.join()];
  const isKept = choice.addresses.join() === before;
  const wasProvisional = earlier.provisionalInBoot !== undefined;
  const isProvisional = restsOnDefault(choice) && (wasProvisional || !isKept);
  const mayMove = wasProvisional && (earlier.provisionalInBoot !== bootId || !isKept);
  if (choice.isAnchored || !fresh.isAnchored) {
    const awaited = mayMove && isProvisional ? fresh.doubts.find(({ wait }) => wait !== "none")?.reason : undefined;
    return { choice, isProvisional, awaited };
  }
  if (mayMove) {
    const warning = `the node's address changes from ${before}, which rested only on the default route, to ${better}, which has its own route to the apiservers`;
    return { choice: fresh, isProvisional: false, warning };
  }
  if (!isKept) return { choice, isProvisional };
  const warning = [
    `${before} is probably the wrong address, since ${better} has its own route to the apiservers`,
    `it is kept ${wasProvisional ? "until the next boot" : "all the same"}, since a running node may be using it`,
    `to change now, drain the node, run this once with --forget, and restart the kubelet`,
    `to keep it for good, give --subnet ${before}`,
  ].join("; ");
  return { choice, isProvisional, warning };
}
