// Tells the kubelet's and kube-proxy's connections from those of other programs.
import type { Socket } from "node:net";
import { type SocketOwner, SocketOwners } from "../../kernel/tcp/owner.js";
import { endsOf, isWithinThisMachine } from "./ends.js";

const KUBELET = "kubelet";
/** The kubelet and kube-proxy resume every watch and repeat every request. A kubectl does neither, though it too speaks HTTP/2. */
const LOSE_NOTHING = [KUBELET, "kube-proxy"];

export type ClosingVerdict =
  | { readonly kind: "loses nothing" | "may lose work" }
  /** The client may be one that loses nothing, but that cannot be shown. */
  | { readonly kind: "unknown"; readonly why: string };

/** A cgroup names a socket's owner only if one program has the cgroup to itself. */
export function judgeClosing(owner: SocketOwner): ClosingVerdict {
  if (owner.kind === "unknown") return owner;
  if (owner.kind === "not root") return { kind: "may lose work" };
  const known = owner.programs.find((name) => LOSE_NOTHING.includes(name));
  if (!known) return { kind: "may lose work" };
  return owner.programs.every((name) => name === known)
    ? { kind: "loses nothing" }
    : { kind: "unknown", why: `${known} shares the cgroup ${owner.path} with other programs` };
}

/** A doubt counts for the client here, since locking the kubelet out is the worse mistake. */
export function mayBeKubelet(owner: SocketOwner): boolean {
  return owner.kind === "unknown" || (owner.kind === "root" && owner.programs.includes(KUBELET));
}

export class Clients {
  private readonly owners = new SocketOwners();

  ownerOf(accepted: Socket): SocketOwner {
    const ends = endsOf(accepted);
    if (!ends || !isWithinThisMachine(ends)) return { kind: "not root" };
    return this.owners.of(ends.remote, ends.local);
  }
}
