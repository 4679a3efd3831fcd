import { run } from "../kernel/run.js";
import { frontsOf } from "./fronts.js";
import { readNode } from "./node.js";
import { frameParts } from "./rules/frame.js";
import { frontParts } from "./rules/front-parts.js";
import { Ledger } from "./rules/ledger.js";
import { renderWhole } from "./rules/script.js";
import { readService } from "./service.js";
import { readSlice } from "./slice.js";

/** Has the kernel check a small table with every kind of rule, and apply none of it. Rejects if it would refuse. */
export async function rehearse(): Promise<void> {
  const [metadata, subnets, ports] = [{ name: "rehearsal" }, ["192.0.2.0/24"], [{ port: 80, nodePort: 30080 }]];
  const slice = readSlice({ metadata, addressType: "IPv4", ports, endpoints: [{ addresses: ["192.0.2.9"] }] });
  const view = { node: readNode({ metadata }), labelsOf: undefined };
  const fronts = ["None", "ClientIP"].flatMap((sessionAffinity, index) =>
    frontsOf(
      readService({ metadata, spec: { clusterIP: `192.0.2.${index + 1}`, ports, sessionAffinity } }),
      [slice],
      view,
    ),
  );
  const around = {
    pods: { subnets },
    masqueradeAll: false,
    masqueradeBit: 14,
    nodePortSubnets: subnets,
    serviceSubnets: subnets,
    apiservers: [],
  };
  const ledger = new Ledger();
  ledger.replace([], [...frameParts(4, around), ...fronts.flatMap((front) => frontParts(front, ""))]);
  await run("nft", ["--check", "-f", "-"], { input: renderWhole(4, ledger.takeAll()).join("\n") });
}
