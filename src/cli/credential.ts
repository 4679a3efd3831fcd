// The exec plugin of a converted kubeconfig. Its messages stand among those of kubectl, so they name kubemoor.
import { messageOf } from "../base/errors.js";
import { answerAsPlugin } from "../on-demand/plugin.js";

const say = (message: string): void => console.error(`kubemoor: ${message}`);

try {
  process.stdout.write(await answerAsPlugin(process.argv.slice(3), () => import("./credential-parsers.js"), say));
} catch (error) {
  say(messageOf(error));
  process.exit(1);
}
