import { familiesOf } from "../../base/subnet.js";
import { chooseAddresses } from "../../node-ip/choose/choose.js";
import { readHostNetwork } from "../../node-ip/host-network.js";
import { readStateFile } from "../../node-ip/save/state-file.js";
import { readNode } from "../../proxy/watch/node.js";
import { type Check, failed, notChecked, ok, todo, withCluster } from "../check.js";
import { readOwnNode } from "../inputs.js";

export const nodeAddressCheck: Check = withCluster(
  "node-address",
  async ({ session, memberList }, { nodeName, stateDir }) => {
    const node = await readOwnNode(session.api, nodeName);
    if (!node.value) return notChecked(node.unknown);
    const { ips } = readNode(node.value);
    if (ips.length === 0)
      return failed(
        `Node ${nodeName} has no IP in status.addresses`,
        "Run kubemoor node-ip --publish on this node, and kubemoor controller in the cluster.",
      );
    const network = await readHostNetwork(memberList.members.map(({ client }) => client.endpoint.host));
    const noFilter = { wanted: [], excluded: [] };
    const { addresses, candidates } = chooseAddresses(
      network,
      { subnet: noFilter, interface: noFilter, vpn: false, slaac: true, family: familiesOf(ips) },
      await readStateFile(stateDir),
    );
    const unchosen = ips.find((ip) => !addresses.includes(ip));
    if (!unchosen) return ok(`Node ${nodeName} has ${ips.join(",")}, which kubemoor node-ip would choose too`);
    const why = candidates.find(({ address }) => address === unchosen)?.why;
    const remedy = "See kubemoor node-ip --explain, and give the kubelet --node-ip.";
    return why
      ? todo(`Node ${nodeName} has ${unchosen}, which kubemoor node-ip would not choose (${why})`, remedy)
      : failed(`Node ${nodeName} has ${unchosen}, which is not an address of this machine`, remedy);
  },
);
