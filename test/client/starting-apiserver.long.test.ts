// An apiserver that has just started forbids everything until it has loaded RBAC, except to system:masters.
import { readFileSync } from "node:fs";
import { CoreV1Api } from "@kubernetes/client-node";
import { expect, onTestFinished, test } from "vitest";
import { sleep, waitFor } from "../../lab/wait.js";
import { KubeConfig } from "../../src/client/client-node/index.js";
import { connect } from "../../src/client/index.js";
import { named, useLibrary } from "../support/library.js";

const { lab, replica, adminConf, open } = useLibrary();
/** The refusals last for a fraction of a second, so calls start often enough for some to meet them. */
const CALL_INTERVAL_MS = 40;
const TIMEOUT_MS = 90_000;

test("after every apiserver was killed, nothing takes the first one's early 403 for final, and a real 403 is prompt", async () => {
  const kubeconfig = adminConf({ user: await lab.cluster.pki.issueUser("operator") });
  const rules = ["--verb=*", "--resource=configmaps,endpoints,leases.coordination.k8s.io"];
  await lab.cluster.kubectl(["create", "clusterrole", "operator", ...rules]);
  await lab.cluster.kubectl(["create", "clusterrolebinding", "operator", "--clusterrole=operator", "--user=operator"]);
  const warnings: string[] = [];
  const onWarning = (message: string): void => void warnings.push(message);
  const { cluster, healthy, maps, namespace } = await open({ kubeconfig, timeoutMs: TIMEOUT_MS, onWarning });
  await healthy(3);
  await cluster.create(maps, named("first"));
  const cache = cluster.cache(maps);
  await cache.synced;
  const leading = cluster.lead({ namespace, name: "leader" }, (term) =>
    waitFor("the term's end", () => term.aborted, 2 * TIMEOUT_MS).then(() => {}),
  );
  const config = new KubeConfig();
  onTestFinished(() => config.close());
  config.loadFromString(readFileSync(kubeconfig, "utf8"));
  const official = config.makeApiClient(CoreV1Api);
  await official.readNamespacedConfigMap({ namespace, name: "first" });
  const asNewProgram = async (): Promise<void> => {
    const fresh = await connect({ kubeconfig, timeoutMs: TIMEOUT_MS, discover: false });
    await fresh.get(`${maps}/first`).finally(() => fresh.close());
  };

  await Promise.all(lab.cluster.replicas.map(({ process }) => process.stop()));
  let isBack = false;
  const returned = replica(0)
    .start()
    .finally(() => (isBack = true));
  const failures: string[] = [];
  const calls: Promise<unknown>[] = [];
  let writes = 0;
  while (!isBack) {
    const started = [
      cluster.get(`${maps}/first`),
      cluster.create(maps, { metadata: { generateName: `write-${++writes}-` } }),
      official.readNamespacedConfigMap({ namespace, name: "first" }),
      ...(writes % 4 === 0 ? [asNewProgram(), cluster.watch(maps).next()] : []),
    ];
    calls.push(...started.map((call) => call.catch((error: unknown) => failures.push(String(error).slice(0, 200)))));
    await sleep(CALL_INTERVAL_MS);
  }
  await Promise.all([returned, ...calls]);

  expect(failures.slice(0, 5), `${failures.length} of ${calls.length} calls failed`).toEqual([]);
  await waitFor("the cache to hold each write once", () => cache.list().length === writes + 1, 30_000);
  expect(warnings.filter((message) => message.includes("(403 from"))).toEqual([]);
  await healthy(1);
  await expect(cluster.get("/api/v1/nodes", { timeoutMs: 2000 })).rejects.toMatchObject({
    name: "ApiError",
    code: 403,
  });
  await cluster.close();
  await leading;
  await Promise.all([replica(1).start(), replica(2).start()]);
}, 240_000);
