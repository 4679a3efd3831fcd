import { release } from "node:os";
import { messageOf } from "../../base/errors.js";
import { requireConntrack } from "../../kernel/conntrack.js";
import { hasKernelReason } from "../../kernel/errors.js";
import { nftVersion } from "../../kernel/nftables/nft.js";
import { dryRunRules } from "../../proxy/nftables/dry-run.js";
import { type Check, failed, notChecked, ok, todo } from "../check.js";

const MIN_KERNEL = "5.13";
const MIN_NFT = "1.0.6";

const isOlder = (version: string, than: string): boolean => version.localeCompare(than, "en", { numeric: true }) < 0;

export const nftablesCheck: Check = {
  id: "kernel",
  async run() {
    if (isOlder(release(), MIN_KERNEL))
      return failed(`Linux ${release()} is too old for the proxy`, `Use Linux ${MIN_KERNEL} or later.`);
    try {
      const version = await nftVersion();
      if (isOlder(version, MIN_NFT))
        return todo(`nft ${version} is older than ${MIN_NFT}`, "Run the proxy from its image, which has its own nft.");
      await requireConntrack();
      await dryRunRules();
      return ok(`Linux ${release()} and nft ${version} accept a dry run of the proxy's rules`);
    } catch (error) {
      if (hasKernelReason(error, "not-installed"))
        return todo(
          messageOf(error),
          "kubemoor's image has that program, but --service-ip and kubemoor cleanup need it on the host.",
        );
      if (hasKernelReason(error, "not-permitted")) return notChecked(messageOf(error));
      return failed(
        `a dry run of the proxy's rules was refused: ${messageOf(error)}`,
        "Load the kernel's nf_tables, nft_nat, nft_numgen, nft_fib and nft_reject modules.",
      );
    }
  },
};
