// V8 keeps a bundle's text in memory, and the balancer runs on every node, so its bundle holds no other command.
import { addBalancerCommand } from "./commands/balancer.js";
import { createRootCommand, runRootCommand } from "./root-command.js";

const program = createRootCommand();
addBalancerCommand(program);
await runRootCommand(program);
