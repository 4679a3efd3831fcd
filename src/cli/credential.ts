// The exec plugin of a converted kubeconfig. Its messages stand among those of kubectl, so they name kubemoor.
import { messageOf } from "../base/errors.js";
import { answerAsPlugin } from "../workstation/plugin/plugin.js";

const say = (message: string): void => console.error(`kubemoor: ${message}`);

try {
  if (process.stdout.isTTY)
    throw new Error("clients of a converted kubeconfig run this for themselves, and it would print a secret");
  const run = { args: process.argv.slice(2), loadSlowPaths: () => import("./credential-slow-paths.js"), warn: say };
  process.stdout.write(await answerAsPlugin(run));
} catch (error) {
  say(messageOf(error));
  process.exit(1);
}
