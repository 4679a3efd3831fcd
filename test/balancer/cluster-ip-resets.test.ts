// The ClusterIP's resets on this machine's kernel. `npm run test:hosts` runs the same tests on others.
import { beforeAll } from "vitest";
import type { Host } from "../../lab/network/host.js";
import { resetTests } from "../support/resets.js";
import { useNetwork } from "../support/kernel.js";
import { EVENTUALLY } from "../support/lab.js";

const lab = Object.assign(useNetwork(), { node: undefined as unknown as Host });
beforeAll(async () => void (lab.node = await lab.network.addHost("node", 20)));

resetTests(lab, EVENTUALLY);
