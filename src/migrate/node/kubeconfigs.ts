// Points the node's kubeconfigs at the balancer, and back.
import { existsSync } from "node:fs";
import { basename } from "node:path";
import { stringify } from "yaml";
import { type Endpoint, formatEndpoint, parseServer } from "../../base/address.js";
import { ConfigError, messageOf } from "../../base/errors.js";
import { readText } from "../../base/files.js";
import { YamlFile } from "../../base/yaml-file.js";
import { destinationOf, type NodeKubeconfig, readNodeKubeconfigs } from "../../check/node/kubeconfigs.js";
import { SERVICE_UNIT } from "../../deploy/units.js";
import { readUnit } from "../../kernel/systemd/systemctl.js";
import { contextOf, homeKubeconfig, HTTPS_PORT, selectEntries } from "../../kubeconfig/load.js";
import { NAME_IN_EVERY_CERTIFICATE, pointBack, previousOf } from "../../kubeconfig/edit/rewrite.js";
import { readNames } from "../../kubeconfig/schema.js";
import { findPrevious, planAdoption, replaceText, testOldServer, testThroughBalancer } from "../kubeconfig.js";
import { type Action, diffOf, type Step } from "../procedure.js";
import { hasChangedSinceStart, type NodeContext } from "./context.js";
import { awaitLease, KUBELET_UNIT, restartKubelet, whyNotRenewed } from "./kubelet.js";

/** These two read their kubeconfig only at start. */
const STATIC_PODS: Readonly<Record<string, string>> = {
  "controller-manager.conf": "kube-controller-manager",
  "scheduler.conf": "kube-scheduler",
};

interface KubeconfigContext extends NodeKubeconfig {
  /** It is undefined for the current context. */
  readonly contextName?: string;
}

export function moveKubeconfigs(node: NodeContext, balancer: Endpoint, servers: readonly Endpoint[]): Step {
  return async () => {
    const own = await readNodeKubeconfigs(node.inputs);
    const isBehind = ({ pointsAt, server }: NodeKubeconfig): boolean =>
      pointsAt === "elsewhere" || (pointsAt === "balancer" && server.port !== balancer.port);
    // The user's own file may name other clusters too.
    const oldServers = new Set(await Promise.all(own.map(({ path, server }) => serverBeforeAdoption(path, server))));
    const copies = (await readHomeContexts(node)).filter(({ server }) => oldServers.has(formatEndpoint(server)));
    const moving: KubeconfigContext[] = [...copies, ...own].filter(isBehind);

    const actions = await Promise.all(
      moving.map((each) =>
        planEdit(node, each, `point ${each.path} at ${formatEndpoint(balancer)}`, {
          edit: (file) => planAdoption(file, { balancer, servers, contextName: each.contextName }, undefined),
          test: testThroughBalancer,
          // A file of another cluster fails the test.
          mayFail: each.path !== node.kubeletConf,
        }),
      ),
    );
    return [...actions, ...(await planKubeletAfterMove(node, moving))];
  };
}

async function serverBeforeAdoption(path: string, server: Endpoint): Promise<string> {
  const previous = previousOf(await YamlFile.readLeniently(path));
  return formatEndpoint(previous ? parseServer(previous.server, HTTPS_PORT) : server);
}

async function planKubeletAfterMove(node: NodeContext, moving: readonly NodeKubeconfig[]): Promise<Action[]> {
  if (moving.some(({ path }) => path === node.kubeletConf)) return restartKubelet(node);
  const kubelet = await readUnit(KUBELET_UNIT);
  // Without our record, it was the kubelet that wrote the file, when it joined.
  if (!node.hasJoined || !kubelet.path || !previousOf(await YamlFile.readLeniently(node.kubeletConf))) return [];
  if (!kubelet.isActive || (await hasChangedSinceStart(node.kubeletConf, kubelet))) return restartKubelet(node);
  return (await node.asKubelet(whyNotRenewed)) ? [awaitLease(node)] : [];
}

/** `given` is --server. `published` is where the cluster sends new nodes, unless that is the balancer. */
export function moveKubeconfigsBack(node: NodeContext, given: string | undefined, published: string | undefined): Step {
  return async () => {
    const own = await readNodeKubeconfigs(node.inputs);
    const moving: KubeconfigContext[] = [...(await readHomeContexts(node)), ...own].filter(
      ({ pointsAt }) => pointsAt === "balancer",
    );
    const recorded = await Promise.all(
      moving.map(async ({ path, contextName }) => findPrevious(await YamlFile.readLeniently(path), contextName)),
    );
    const actions = await Promise.all(
      moving.map(async (each, index) => {
        const { tlsServerName } = contextOf([await YamlFile.readLeniently(each.path)], each.contextName);
        const server = given ?? recorded[index]?.server ?? recorded.find(Boolean)?.server ?? published;
        if (!server)
          throw new ConfigError(
            `nothing says where ${each.path} pointed before the balancer; give that address with --server`,
          );
        const unrecorded = { tlsServerName: tlsServerName === NAME_IN_EVERY_CERTIFICATE ? undefined : tlsServerName };
        const previous = { ...(recorded[index] ?? unrecorded), server };
        const action = await planEdit(node, each, `point ${each.path} at ${server}`, {
          edit: async (file) => pointBack(file, previous, each.contextName),
          test: testOldServer,
          mayFail: false,
        });
        // No file is changed unless all of them would work.
        await action.test();
        return action;
      }),
    );
    // A killed run may have moved the file back, and left the kubelet on the balancer.
    const mayStillUseBalancer =
      (await readUnit(SERVICE_UNIT)).isActive &&
      own.some(({ path, pointsAt }) => path === node.kubeletConf && pointsAt === "elsewhere") &&
      (await hasChangedSinceStart(node.kubeletConf, await readUnit(KUBELET_UNIT)));
    const mustRestart = mayStillUseBalancer || moving.some(({ path }) => path === node.kubeletConf);
    return [...actions, ...(mustRestart ? restartKubelet(node) : [])];
  };
}

/** kubeadm tells its user to copy admin.conf there. It gives one context for each cluster. */
async function readHomeContexts(node: NodeContext): Promise<KubeconfigContext[]> {
  const path = homeKubeconfig();
  const byCluster = new Map<string, KubeconfigContext>();
  try {
    const file = existsSync(path) ? await YamlFile.readLeniently(path) : undefined;
    for (const contextName of file ? readNames(file).contexts : []) {
      const files = [file as YamlFile];
      const { server } = contextOf(files, contextName);
      const pointsAt = await destinationOf(server, node.inputs);
      byCluster.set(selectEntries(files, contextName).cluster.name, { path, server, pointsAt, contextName });
    }
  } catch (error) {
    node.narrator.warn(`${path} may be left as it is: ${messageOf(error)}`);
  }
  return [...byCluster.values()];
}

interface KubeconfigEdit {
  edit(file: YamlFile): Promise<string>;
  readonly test: typeof testOldServer;
  readonly mayFail: boolean;
}

async function planEdit(
  node: NodeContext,
  { path, contextName }: KubeconfigContext,
  summary: string,
  { edit, test, mayFail }: KubeconfigEdit,
): Promise<Action & { test(): Promise<void> }> {
  const planned = await YamlFile.read(path);
  const plannedText = await edit(planned);
  // Only the kubelet's credentials are tried. An expired admin.conf must not hold up the node.
  const testText = (text: string): Promise<void> =>
    test(contextOf([new YamlFile(path, text)], contextName), path !== node.kubeletConf).catch((error: unknown) => {
      throw new Error(`${path} is unchanged: ${messageOf(error)}`);
    });
  let written: { readonly before: string; readonly after: string } | undefined;
  return {
    summary,
    diff: diffOf(
      path,
      describeCluster(planned, contextName),
      describeCluster(new YamlFile(path, plannedText), contextName),
    ),
    test: () => testText(plannedText),
    async apply() {
      // Another context of this file may have moved since the plan was made.
      const file = await YamlFile.read(path);
      const after = await edit(file);
      try {
        await testText(after);
      } catch (error) {
        if (!mayFail) throw error;
        return node.narrator.warn(messageOf(error));
      }
      await replaceText(file, after);
      written = { before: file.text, after };
      const pod = STATIC_PODS[basename(path)];
      if (pod)
        node.narrator.warn(`${pod} keeps its old address until it restarts: crictl stop $(crictl ps -q --name ${pod})`);
    },
    async undo() {
      if (written && (await readText(path)) === written.after)
        await replaceText({ path, text: written.after }, written.before);
    },
  };
}

/** A diff of the whole file would show the credentials that stand beside the change. */
function describeCluster(file: YamlFile, contextName: string | undefined): string {
  const { server, "tls-server-name": name, extensions } = selectEntries([file], contextName).cluster.fields;
  const ours = extensions.filter((each) => each.name?.startsWith("kubemoor.io/"));
  return stringify({ server, "tls-server-name": name, extensions: ours.length > 0 ? ours : undefined });
}
