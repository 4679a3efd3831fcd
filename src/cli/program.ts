import type { Command } from "commander";
import { addAdoptCommand } from "./commands/adopt.js";
import { addBalancerCommand } from "./commands/balancer.js";
import { addCheckCommand } from "./commands/check.js";
import { addCleanupCommand } from "./commands/cleanup.js";
import { addControllerCommand } from "./commands/controller.js";
import { addDrainCommands } from "./commands/drain.js";
import { addExplainCommand } from "./commands/explain.js";
import { addForgetCommand } from "./commands/forget.js";
import { addHistoryCommand } from "./commands/history.js";
import { addHookCommands } from "./commands/hook.js";
import { addKubeconfigCommand } from "./commands/kubeconfig.js";
import { addMaintainCommand } from "./commands/maintain.js";
import { addManifestsCommand } from "./commands/manifests.js";
import { addNodeIpCommand } from "./commands/node-ip.js";
import { addNodesCommand } from "./commands/nodes.js";
import { addProxyCommand } from "./commands/proxy.js";
import { addReplicasCommand } from "./commands/replicas.js";
import { addRevertCommand } from "./commands/revert.js";
import { addRunCommand } from "./commands/run.js";
import { addStatusCommand } from "./commands/status.js";
import { addStopCommand } from "./commands/stop.js";
import { addWaitCommand } from "./commands/wait.js";
import { createRootCommand, runRootCommand } from "./root-command.js";

export function createProgram(): Command {
  const program = createRootCommand();
  addAdoptCommand(program);
  addRevertCommand(program);
  addBalancerCommand(program);
  addProxyCommand(program);
  addControllerCommand(program);
  addCheckCommand(program);
  addStatusCommand(program);
  addNodesCommand(program);
  addHistoryCommand(program);
  addExplainCommand(program);
  addNodeIpCommand(program);
  addReplicasCommand(program);
  addWaitCommand(program);
  addDrainCommands(program);
  addForgetCommand(program);
  addMaintainCommand(program);
  addKubeconfigCommand(program);
  addRunCommand(program);
  addStopCommand(program);
  addManifestsCommand(program);
  addCleanupCommand(program);
  addHookCommands(program);
  return program;
}

export async function runCommandLine(): Promise<void> {
  await runRootCommand(createProgram());
}
