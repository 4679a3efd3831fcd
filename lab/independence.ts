// `npm run test:independence` finds lab tests that rely on what an earlier test left behind.
import { spawnSync } from "node:child_process";
import { randomInt } from "node:crypto";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, relative } from "node:path";
import { parseArgs } from "node:util";
import { inSandbox } from "./setup/sandbox.js";
import { labFiles } from "./test-files.js";

const COMMAND = "npm run test:independence --";
const USAGE = `Usage: ${COMMAND} [--seed NUMBER | --alone] [FILE...]

Runs each lab test file with its tests shuffled. With no --seed, the seed is random.
With --alone it runs each test by itself on a new cluster, which takes about an hour.`;
const MAX_SEED = 1_000_000;
const ALL_FILES = labFiles();

/** A run is one vitest process, in a sandbox of its own. */
interface Run {
  readonly title: string;
  readonly args: readonly string[];
  /** This command repeats the run. */
  readonly repeat: string;
  readonly expectedTests?: number;
}

function refuse(message: string): never {
  console.error(`error: ${message}\n\n${USAGE}`);
  process.exit(2);
}

function readArguments(): { files: readonly string[]; seed: number; alone: boolean } {
  const options = { seed: { type: "string" }, alone: { type: "boolean" }, help: { type: "boolean" } } as const;
  let parsed;
  try {
    parsed = parseArgs({ options, allowPositionals: true });
  } catch (error) {
    return refuse((error as Error).message);
  }
  const { seed, alone = false, help } = parsed.values;
  if (help) {
    console.log(USAGE);
    process.exit(0);
  }
  if (seed !== undefined && !/^\d{1,15}$/.test(seed)) refuse(`--seed takes a whole number, not "${seed}"`);
  if (seed !== undefined && alone) refuse("--seed has no effect with --alone");
  const files = parsed.positionals.map((file) => relative(".", file));
  for (const file of files)
    if (!ALL_FILES.includes(file))
      refuse(`${file} is not a file of npm test or npm run test:long that runs in the sandbox`);
  return { files: files.length > 0 ? files : ALL_FILES, seed: Number(seed ?? randomInt(MAX_SEED)), alone };
}

/** Returns vitest's JSON result, which is undefined if it wrote none. `args` is given the path to write that to. */
function vitest<T>(args: (resultPath: string) => readonly string[]): { ok: boolean; output: string; result?: T } {
  const dir = mkdtempSync(join(tmpdir(), "kubemoor-independence-"));
  try {
    const path = join(dir, "result.json");
    const command = [process.execPath, "node_modules/vitest/vitest.mjs", ...args(path), "--project=lab"];
    const [program = "", ...rest] = inSandbox(command);
    const { status, stdout, stderr } = spawnSync(program, rest, { encoding: "utf8", maxBuffer: Infinity });
    const result = readdirSync(dir).length > 0 ? JSON.parse(readFileSync(path, "utf8")) : undefined;
    return { ok: status === 0, output: stdout + stderr, result };
  } finally {
    rmSync(dir, { recursive: true, force: true });
  }
}

function shuffled(file: string, seed: number): Run {
  return {
    title: file,
    args: [file, "--sequence.shuffle.tests", `--sequence.seed=${seed}`],
    repeat: `${COMMAND} --seed ${seed} ${file}`,
  };
}

function eachAlone(file: string): Run[] {
  const { ok, output, result } = vitest<{ name: string }[]>((path) => ["list", file, `--json=${path}`]);
  if (!ok || !result) throw new Error(`vitest could not list the tests of ${file}:\n${output}`);
  return result.map(({ name }) => {
    // The list puts " > " between a suite's title and a test's, where the filter sees a space.
    const pattern = `^${name.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replaceAll(" > ", " (> )?")}$`;
    return {
      title: `${file} > ${name}`,
      args: [file, `--testNamePattern=${pattern}`],
      repeat: `npm test -- ${file} -t '${pattern.replaceAll("'", ".")}'`,
      expectedTests: 1,
    };
  });
}

function passes({ title, args, expectedTests }: Run): boolean {
  const startedAt = performance.now();
  const reporters = ["--reporter=verbose", "--reporter=json"];
  const { ok, output, result } = vitest<{ numPassedTests: number }>((path) => [
    "run",
    ...args,
    ...reporters,
    `--outputFile.json=${path}`,
  ]);
  const count = result?.numPassedTests ?? 0;
  // vitest also succeeds when a filter matches no test, or two with one title.
  const passed = ok && count === (expectedTests ?? count);
  if (!passed) console.log(output);
  const seconds = Math.round((performance.now() - startedAt) / 1000);
  console.log(`${passed ? "ok    " : "FAILED"}  ${title} (${count} passed, ${seconds} s)`);
  return passed;
}

const { files, seed, alone } = readArguments();
console.log(alone ? "Running each test alone." : `Shuffling each file's tests with --seed ${seed}.`);
const failed = files.flatMap((file) =>
  (alone ? eachAlone(file) : [shuffled(file, seed)]).filter((run) => !passes(run)),
);
if (failed.length > 0) {
  console.log(`\nTo repeat what failed:\n${failed.map(({ repeat }) => `  ${repeat}`).join("\n")}`);
  process.exit(1);
}
