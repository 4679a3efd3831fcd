import { valueOf } from "../../api/reading.js";
import { type Check, ok, todo } from "../check.js";

/** The tests list, save and restore kubemoor's tables with no older nft. With them loaded, 0.9.8 aborts whichever table it lists. */
const MIN_NFT = "1.0.6";

export const hostNftCheck: Check = {
  id: "nft",
  appliesTo: ({ neighbours }) => neighbours.nftVersion !== undefined,
  run({ neighbours }) {
    const version = valueOf(neighbours.nftVersion ?? { unknown: "nft is not installed" });
    if (version.localeCompare(MIN_NFT, "en", { numeric: true }) >= 0)
      return ok(`this host's nft ${version} can read kubemoor's tables`);
    return todo(
      `this host's nft ${version} may crash on kubemoor's tables, as 0.9.8 does, and with it a firewall that runs nft`,
      `Upgrade nftables to ${MIN_NFT} or later before you run the proxy here.`,
    );
  },
};
