import { type Command, Option } from "commander";
import { ConfigError } from "../../base/errors.js";
import type { ExplainOptions } from "../../proxy/explain/explain.js";
import { parseServiceQuery } from "../../proxy/explain/snapshot/service-query.js";
import type { Explanation } from "../../proxy/explain/types.js";
import { addAccessFlags, readAccess, withSession } from "../settings/access.js";
import { findProxyAdmin, PROXY_PORT } from "../settings/daemon-ports.js";
import { addPlainFlags } from "../settings/flags.js";
import { type Format, outputOption, renderData } from "../output.js";
import { renderExplanation } from "../render/explain.js";

type ExplainFlags = Readonly<ExplainOptions> & { readonly filename?: readonly string[]; readonly output?: Format };

const EXAMPLES = `
Examples:
  kubemoor explain kube-system/kube-dns --node worker-1
  kubemoor explain 10.96.0.10:53 --all-nodes
  kubectl get services,endpointslices,nodes -o yaml > dump.yaml && kubemoor explain web -f dump.yaml

It exits with 1 if it runs on the node and the nftables rules there differ from the routing that it shows.`;

export function addExplainCommand(program: Command): void {
  const command = program
    .command("explain")
    .description("show where a Service's traffic goes, and why")
    .argument("[service]", "[NAMESPACE/]NAME, one of its IPs, or IP:PORT")
    .option("-n, --namespace <name>", "its namespace, if not the context's")
    .option("--node <name>", "the node whose routing is shown; by default this machine, else the first")
    .option("--all-nodes", "show which nodes send where, and each endpoint's share")
    .option("--rules", "also show the nftables rules and elements that the Service has on that node")
    .option("-f, --filename <file...>", "read manifests or a dump instead of a cluster; - is standard input")
    .addOption(
      new Option("--proxy <kind>", "the node's service proxy, if it is detected wrongly").choices([
        "kubemoor",
        "kube-proxy",
      ]),
    )
    .addOption(outputOption());
  addAccessFlags(command);
  addPlainFlags(command, PROXY_PORT);
  command.addHelpText("after", EXAMPLES).action(async (service: string | undefined, flags: ExplainFlags) => {
    const explanation = await explain(service, flags);
    process.stdout.write(flags.output ? renderData(explanation, flags.output) : renderExplanation(explanation));
    process.exitCode = explanation.kernel.state === "differs" ? 1 : 0;
  });
}

async function explain(service: string | undefined, flags: ExplainFlags): Promise<Explanation> {
  const { explainFromCluster, explainFromFiles } = await import("../../proxy/explain/explain.js");
  const name = service?.trim();
  if (flags.filename)
    return explainFromFiles(flags.filename, name === undefined ? undefined : parseServiceQuery(name), flags);
  if (name === undefined) throw new ConfigError("name a Service, or give files with -f");
  const { kubeconfig, context } = readAccess(flags);
  return explainFromCluster(name, flags, {
    withSession: (work) => withSession(flags, work),
    proxyAdmin: findProxyAdmin(flags),
    mayAskProxy: kubeconfig.length === 0 && context === undefined,
    onAskingProxy: () =>
      console.error("There are no credentials here that may list EndpointSlices, so this node's proxy is asked."),
  });
}
