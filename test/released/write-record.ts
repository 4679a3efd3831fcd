// The half of `npm run record-release` that runs in the lab's sandbox. Its arguments are a built checkout and its commit.
import { openBuild } from "./build.js";
import { declarationFiles } from "./exports/declarations.js";
import { observe } from "./observe/observe.js";
import { ReleaseRecord } from "./record.js";
import { Scenario } from "./scenario/scenario.js";

const [checkout = "", commit = ""] = process.argv.slice(2);
const build = openBuild(checkout);
const scenario = await Scenario.start(build);
try {
  const { facts, stored } = await observe(scenario);
  new ReleaseRecord(commit).write(facts, { stored, types: declarationFiles(build) });
} finally {
  await scenario.close();
}
