import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";

/** The fleet simulation takes a third of the unit tests' time. vitest would start it last, because its file is small. */
class SimulationFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const rank = ({ moduleId }: TestSpecification): number =>
      moduleId.endsWith("/fleet-simulation.unit.test.ts") ? 0 : 1;
    return (await super.sort(files)).toSorted((a, b) => rank(a) - rank(b));
  }
}

export default defineConfig({
  test: {
    sequence: { sequencer: SimulationFirst },
    projects: [
      {
        test: {
          name: "unit",
          include: ["test/*/*.unit.test.ts"],
          testTimeout: 120_000,
          // vitest would leave one core idle, and load every module again for each file.
          maxWorkers: "100%",
          isolate: false,
          // The simulations make millions of short-lived timers, which a small young generation would copy and promote.
          execArgv: ["--max-semi-space-size=128"],
          sequence: { groupOrder: 1 },
        },
      },
      // A sandbox holds one lab at a time, so these files take turns.
      {
        test: {
          name: "lab",
          include: ["test/*/*.test.ts"],
          exclude: ["test/*/*.{unit,hosts,release,worst-case,outside}.test.ts"],
          fileParallelism: false,
          testTimeout: 180_000,
          hookTimeout: 180_000,
        },
      },
      // These boot other kernels under emulation, where a program takes about twenty times as long.
      {
        test: {
          name: "hosts",
          include: ["test/*/*.hosts.test.ts"],
          fileParallelism: false,
          testTimeout: 600_000,
          hookTimeout: 600_000,
        },
      },
      // These install the files that `npm run release` has built.
      {
        test: {
          name: "release",
          include: ["test/*/*.release.test.ts"],
          fileParallelism: false,
          testTimeout: 600_000,
          hookTimeout: 600_000,
        },
      },
      // These wait minutes for a rare wrong ejection.
      {
        test: {
          name: "worst-case",
          include: ["test/*/*.worst-case.test.ts"],
          fileParallelism: false,
          testTimeout: 600_000,
          hookTimeout: 180_000,
        },
      },
      // These run outside the sandbox: they install from the npm registry, or make sandboxes of their own.
      { test: { name: "outside", include: ["test/*/*.outside.test.ts"], testTimeout: 300_000, hookTimeout: 300_000 } },
    ],
  },
});
