// `npm run soak -- [--minutes 15] [--seed N] [--only TEXT]` exits with 1 if anything was wrong in silence, stayed wrong or grew,
// or if failover harmed a client.
import { randomInt } from "node:crypto";
import { parseArgs } from "node:util";
import { MINUTE } from "../../src/base/time/clock.js";
import { soak } from "./soak.js";

const { values } = parseArgs({
  options: {
    // Every fault comes once in about this long.
    minutes: { type: "string", default: "20" },
    seed: { type: "string", default: String(randomInt(1_000_000)) },
    only: { type: "string" },
  },
});
const [minutes, seed] = [Number(values.minutes), Number(values.seed)];
if (!(minutes > 0) || !Number.isInteger(seed))
  throw new Error("--minutes takes a number above 0, and --seed a whole number");

const { violations } = await soak({ seed, durationMs: minutes * MINUTE, only: values.only, print: console.log });
for (const violation of violations) console.error(`FAILED: ${violation}`);
console.log(`To draw the same faults again: npm run soak -- --seed ${seed} --minutes ${minutes}`);
process.exit(violations.length > 0 ? 1 : 0);
