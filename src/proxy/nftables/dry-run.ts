import { dryRunTransaction } from "../../kernel/nftables/nft.js";
import { frontendsOf } from "../routing/frontends.js";
import { readNode } from "../watch/node.js";
import { readService } from "../watch/service.js";
import { readSlice } from "../watch/slice.js";
import { baseObjects } from "./base-chains.js";
import { DesiredRuleset } from "./desired-ruleset.js";
import { frontendObjects } from "./frontend-objects.js";
import { renderWhole } from "./script.js";

/** Has the kernel check a small table with every kind of rule, and apply none of it. It rejects if the kernel would. */
export async function dryRunRules(): Promise<void> {
  const [metadata, subnets, ports] = [{ name: "dry-run" }, ["192.0.2.0/24"], [{ port: 80, nodePort: 30080 }]];
  const slice = readSlice({ metadata, addressType: "IPv4", ports, endpoints: [{ addresses: ["192.0.2.9"] }] });
  const view = { node: readNode({ metadata }), labelsOf: undefined };
  const frontends = ["None", "ClientIP"].flatMap((sessionAffinity, index) =>
    frontendsOf(
      readService({ metadata, spec: { clusterIP: `192.0.2.${index + 1}`, ports, sessionAffinity } }),
      [slice],
      view,
    ),
  );
  const inputs = {
    pods: { subnets },
    masqueradeAll: false,
    masqueradeBit: 14,
    nodePortSubnets: subnets,
    serviceSubnets: subnets,
    apiservers: [],
  };
  const desired = new DesiredRuleset();
  desired.replace([], [...baseObjects(4, inputs), ...frontends.flatMap((frontend) => frontendObjects(frontend, ""))]);
  await dryRunTransaction(renderWhole(4, desired.takeAll()));
}
