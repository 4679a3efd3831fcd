// The proxy's rules work on a distribution's kernel, and not only on this machine's. `npm run test:hosts` has more, on more kernels.
import { describe, test } from "vitest";
import { fetchedKernels } from "../../lab/kernels/kernel.js";
import { packetTests } from "../support/packets.js";
import { useGuest } from "../support/guest.js";

const [kernel] = fetchedKernels();

if (kernel) describe(`Linux ${kernel.version}`, () => packetTests(useGuest(kernel), [4]));
else test.skip("this machine cannot boot a guest");
