import { release } from "node:os";
import { messageOf } from "../../base/errors.js";
import { requireConntrack } from "../../kernel/conntrack.js";
import { hasKernelReason } from "../../kernel/errors.js";
import { dryRunRules } from "../../proxy/nftables/dry-run.js";
import { type Check, failed, notChecked, ok } from "../check.js";

/** This is the oldest kernel on which `npm run test:hosts` sends packets. */
const MIN_KERNEL = "5.10";

export const nftablesCheck: Check = {
  id: "kernel",
  async run() {
    if (release().localeCompare(MIN_KERNEL, "en", { numeric: true }) < 0)
      return failed(`Linux ${release()} is too old for the proxy`, `Use Linux ${MIN_KERNEL} or later.`);
    try {
      await requireConntrack();
      await dryRunRules();
      return ok(`Linux ${release()} accepts a dry run of the proxy's rules`);
    } catch (error) {
      if (hasKernelReason(error, "not-permitted")) return notChecked(messageOf(error));
      return failed(
        `a dry run of the proxy's rules failed: ${messageOf(error)}`,
        "The proxy and --service-ip need this to pass. The balancer's listener does not.",
      );
    }
  },
};
