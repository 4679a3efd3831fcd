// A test file is test/FEATURE/NAME.test.ts, and may name its suite before .test.ts.
import { readdirSync } from "node:fs";

/** Gives the project of vitest.config.ts that holds the file. */
export function projectOf(file) {
  return /\.(unit|hosts|release|worst-case|outside)\.test\.ts$/.exec(file)?.[1] ?? "lab";
}

/** These are the files of `npm test` and `npm run test:long` that run in the sandbox. */
export function labFiles() {
  const all = readdirSync("test", { recursive: true }).map((name) => `test/${name}`);
  return all.filter((file) => file.endsWith(".test.ts") && projectOf(file) === "lab").sort();
}
