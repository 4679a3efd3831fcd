import { valueOf } from "../../api/reading.js";
import type { Inspection } from "../../inspect/inspection.js";
import { MIN_KERNEL } from "../../inspect/node/kernel.js";
import { type Check, failed, ok } from "../check.js";

export const nftablesCheck: Check<Inspection> = {
  id: "kernel",
  run({ kernel: { release, isTooOld, refusal } }) {
    if (isTooOld) return failed(`Linux ${release} is too old for the proxy`, `Use Linux ${MIN_KERNEL} or later.`);
    if (valueOf(refusal) === undefined) return ok(`Linux ${release} accepts a dry run of the proxy's rules`);
    return failed(
      `a dry run of the proxy's rules failed: ${refusal.value}`,
      "The proxy and --service-ip need this to pass. The balancer's listener does not.",
    );
  },
};
