// The parts of the plugin that need the YAML parser and the schemas. Loading those takes as long as starting Node.
import { isDeepStrictEqual } from "node:util";
import { formatEndpoint } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { YamlFile } from "../../base/yaml/file.js";
import { fieldAt } from "../../base/yaml/edit.js";
import { execClusterOf } from "../../kubeconfig/exec-plugin.js";
import { contentOf } from "../../kubeconfig/material.js";
import { readNames } from "../../kubeconfig/schema.js";
import { readVersionOne } from "../conversion/version-1.js";
import { KubeconfigFiles } from "../files/kubeconfig-files.js";
import { DEFAULT_API_VERSION } from "./arguments.js";
import type { Caller } from "./caller.js";
import type { PluginTask } from "./task.js";

export { runPlugin } from "../../kubeconfig/exec-plugin.js";
export { refuseBehindProxy } from "../balancer/reach.js";

export async function versionOneTask(args: readonly string[]): Promise<PluginTask> {
  const { record, ours, original } = await readVersionOne(args);
  const [ca, cert, key, token] = await Promise.all(
    [ours.ca, original.cert, original.key, original.token].map(contentOf),
  );
  const balancer = {
    id: record.id,
    port: ours.server.port,
    idleSeconds: record.idleSeconds,
    seeds: ours.servers.map(formatEndpoint),
    server: `https://${formatEndpoint(original.server)}`,
    tlsServerName: ours.tlsServerName,
    ca,
  };
  const login = original.exec && { plugin: original.exec, cluster: execClusterOf(original, ca) };
  const user = { credential: { cert, key, token: token?.trim() }, login, mayProbe: true, isKeyInEntry: false };
  return { apiVersion: DEFAULT_API_VERSION, balancers: [balancer], readUser: async () => user };
}

/** Python and Node.js prefer a plugin's certificate to the credentials in its entry, and would go on as the user that was replaced. */
export function refuseIfReplaced(path: string, text: string, args: readonly string[], caller: Caller): void {
  const files = parseIfKubeconfig(path, text);
  if (!files || !couldBeCallers(files, caller)) return;
  for (const { name, fields } of files.all("user").values())
    if (
      ["client-certificate", "client-certificate-data", "token", "tokenFile"].some((field) => fields[field]) &&
      isDeepStrictEqual(fieldAt(fields, ["exec", "args"]), args)
    )
      throw new ConfigError(
        `the user "${name}" was given new credentials; run: kubemoor kubeconfig ${path} --on-demand --write`,
      );
}

function parseIfKubeconfig(path: string, text: string): KubeconfigFiles | undefined {
  try {
    const file = YamlFile.lenient(path, text);
    return readNames(file).users.length > 0 ? new KubeconfigFiles([file]) : undefined;
  } catch {
    // A log or a script may quote a kubeconfig.
    return undefined;
  }
}

/** kubectl sorts the fields when it saves a copy, which often tells that copy from the file that Python has read. */
function couldBeCallers(files: KubeconfigFiles, { isPython, cluster }: Caller): boolean {
  const orderOf = (fields: object): string =>
    Object.keys(fields)
      .filter((name) => name !== "config")
      .join();
  const same = [...files.all("cluster").values()].filter(({ fields }) => fields.server === cluster?.server);
  return !isPython || !cluster || same.length === 0 || same.some(({ fields }) => orderOf(fields) === orderOf(cluster));
}
