import { valueOf } from "../../api/reading.js";
import { familiesOf } from "../../base/subnet.js";
import { chooseAddresses } from "../../node-ip/choose/choose.js";
import { parseStateFile, stateFilePath } from "../../node-ip/save/state-file.js";
import { readNode } from "../../proxy/watch/node.js";
import { type Check, failed, ok, todo, withCluster } from "../check.js";

export const nodeAddressCheck: Check = withCluster("node-address", ({ nodeName, nodeObject }, { node, kernel }) => {
  const { ips } = readNode(valueOf(nodeObject));
  if (ips.length === 0)
    return failed(
      `Node ${nodeName} has no IP in status.addresses`,
      "Run kubemoor node-ip --publish on this node, and kubemoor controller in the cluster.",
    );
  const { choices } = parseStateFile(node.files.text(stateFilePath(node.settings.balancer.stateDir)) ?? "");
  const noFilter = { wanted: [], excluded: [] };
  const { addresses, candidates } = chooseAddresses(
    valueOf(kernel.network),
    { subnet: noFilter, interface: noFilter, vpn: false, slaac: true, family: familiesOf(ips) },
    // The flags that the kubelet's unit gives are not known here, so any saved choice of the Node's address counts.
    choices.find((choice) => choice.addresses.some(({ ip }) => ips.includes(ip)))?.addresses ?? [],
  );
  const unchosen = ips.find((ip) => !addresses.includes(ip));
  if (!unchosen) return ok(`Node ${nodeName} has ${ips.join(",")}, which kubemoor node-ip would choose too`);
  const why = candidates.find(({ address }) => address === unchosen)?.why;
  const remedy = "See kubemoor node-ip --explain, and give the kubelet --node-ip.";
  return why
    ? todo(`Node ${nodeName} has ${unchosen}, which kubemoor node-ip would not choose (${why})`, remedy)
    : failed(`Node ${nodeName} has ${unchosen}, which is not an address of this machine`, remedy);
});
