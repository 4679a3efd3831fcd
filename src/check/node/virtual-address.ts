import { valueOf } from "../../api/reading.js";
import { formatEndpoint } from "../../base/address.js";
import { choicesIn, KEEPALIVED_CONFIG_PATH, KEEPALIVED_UNIT, routerIdFor } from "../../deploy/keepalived.js";
import { isControlPlane } from "../../inspect/node/node.js";
import { failed, ok, todo, withCluster } from "../check.js";

const ADOPT = "Run kubemoor adopt node.";

export const virtualAddressCheck = withCluster("virtual-address", ({ virtualAddress }, { node }) => {
  const served = node.balancer.status?.virtualAddress?.address;
  if (!isControlPlane(node))
    return served
      ? (node.hasJoined ? failed : todo)(`this node competes for ${served}, and is no control-plane node`, ADOPT)
      : ok("only control-plane nodes hold a virtual address");

  const record = valueOf(virtualAddress);
  const wanted = record?.address && formatEndpoint(record.address);
  if (!served && !wanted) return ok("the cluster has no virtual address");
  if (!record) return todo(`the cluster has no record of ${served}, so a new node would not take it up`, ADOPT);
  if (!wanted) return failed(`this node competes for ${served}, which the cluster has turned off`, ADOPT);
  if (served !== wanted) return failed(`this node is not set up for the cluster's virtual address, ${wanted}`, ADOPT);

  const keepalived = node.unit(KEEPALIVED_UNIT);
  if (!keepalived.isActive || !keepalived.isEnabled)
    return failed(
      `${KEEPALIVED_UNIT} is stopped or disabled, so this node will not hold ${wanted}`,
      `See journalctl -u ${KEEPALIVED_UNIT}, and run kubemoor adopt node.`,
    );
  const own = valueOf(node.links).flatMap(({ addresses }) => addresses.map(({ ip }) => ip));
  const { peers, routerId } = choicesIn(node.files.text(KEEPALIVED_CONFIG_PATH));
  const shared = record.routerId || routerIdFor(record.address?.host ?? "");
  if (routerId && routerId !== shared)
    return failed(
      `${KEEPALIVED_CONFIG_PATH} has the router id ${routerId}, and the cluster ${shared}, so two nodes may hold ${wanted}`,
      ADOPT,
    );
  const missing = record.peers.filter((peer) => !peers.includes(peer) && !own.includes(peer));
  return missing.length > 0
    ? failed(`${KEEPALIVED_CONFIG_PATH} lacks the peer ${missing.join(", ")}, so two nodes may hold ${wanted}`, ADOPT)
    : ok(`this node can hold the cluster's virtual address, ${wanted}`);
});
