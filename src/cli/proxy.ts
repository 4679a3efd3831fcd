// A node's Services wait for the proxy's start, so its bundle holds no other command.
import { addProxyCommand } from "./commands/proxy.js";
import { createRootCommand, runRootCommand } from "./root-command.js";

const program = createRootCommand();
addProxyCommand(program);
await runRootCommand(program);
