import { readFirewall } from "../../kernel/firewall.js";
import { type Check, failed, ok, todo } from "../check.js";

const REMEDY =
  "kubemoor's proxy opens no firewall: accept Service traffic in that chain, as with iptables -A FORWARD -m conntrack --ctstate DNAT -j ACCEPT.";

export const forwardingCheck: Check = {
  id: "forwarding",
  async run() {
    const { droppingForwarded, chainNames } = await readFirewall();
    if (droppingForwarded.length === 0) return ok("no forward chain drops packets by default");
    const detail = `${droppingForwarded.join(", ")} drops forwarded packets by default`;
    return chainNames.includes("KUBE-FORWARD")
      ? failed(`${detail}, and kube-proxy's KUBE-FORWARD chain is what accepts Service traffic`, REMEDY)
      : todo(detail, REMEDY);
  },
};
