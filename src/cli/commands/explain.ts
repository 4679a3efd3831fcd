import { type Command, Option } from "commander";
import { addAccessFlags } from "../access.js";
import { PROXY_PORT } from "../daemon-ports.js";
import { addPlainFlags } from "../flags.js";
import { outputOption } from "../output.js";

const EXAMPLES = `
Examples:
  kubemoor explain kube-system/kube-dns --node worker-1
  kubemoor explain 10.96.0.10:53 --all-nodes
  kubectl get services,endpointslices,nodes -o yaml > dump.yaml && kubemoor explain web -f dump.yaml

It exits with 1 if it runs on the node and the kernel holds something else than was decided.`;

export function addExplainCommand(program: Command): void {
  const command = program
    .command("explain")
    .description("show where a Service's traffic goes, and why")
    .argument("[service]", "[NAMESPACE/]NAME, an IP of it, or IP:PORT")
    .option("-n, --namespace <name>", "its namespace, if not the context's")
    .option("--node <name>", "the node to see it from; by default this machine, else the first")
    .option("--all-nodes", "show which nodes send where, and each endpoint's share")
    .option("-f, --filename <file...>", "read manifests or a dump instead of a cluster; - is standard input")
    .addOption(
      new Option("--proxy <kind>", "the service proxy, if it is not found right").choices(["kubemoor", "kube-proxy"]),
    )
    .addOption(outputOption());
  addAccessFlags(command);
  addPlainFlags(command, PROXY_PORT);
  command.addHelpText("after", EXAMPLES).action(async (subject: string | undefined, flags) => {
    const { runExplain } = await import("../explain-run.js");
    await runExplain(subject, flags);
  });
}
