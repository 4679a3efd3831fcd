// The ClusterIP's resets beside Debian's ufw and firewalld.
import { join } from "node:path";
import { beforeAll, describe } from "vitest";
import type { Host } from "../../lab/network/host.js";
import { Firewalls } from "../../lab/peers/firewalls.js";
import { useNetwork } from "../support/kernel.js";
import { EVENTUALLY } from "../support/lab.js";
import { resetTests } from "../support/resets.js";

describe.each(["ufw", "firewalld"])("%s", (name) => {
  const lab = Object.assign(useNetwork(), { node: undefined as unknown as Host });
  beforeAll(async () => void (lab.node = await lab.network.addHost("node", 20)));

  resetTests(lab, EVENTUALLY, async () => {
    const firewalls = await Firewalls.create(lab.node, join(lab.network.dir, "root"));
    if (name === "firewalld") await firewalls.startFirewalld();
    else await firewalls.run("ufw route allow proto tcp from any && ufw --force enable");
  });
});
