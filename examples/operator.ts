// A highly available operator. For each Greeting it keeps a ConfigMap with the Greeting's text, and says so in its status.
// Start two or more of them, on Node.js 22.18 or later: node operator.ts
import { once } from "node:events";
import { ApiError, connect, type KubernetesObject, WorkQueue } from "kubemoor";

interface Greeting extends KubernetesObject {
  spec: { text: string };
  status?: { observedGeneration?: number };
}

const API_VERSION = "example.com/v1";
const CRD_NAME = "greetings.example.com";
const MANAGED = { "app.kubernetes.io/managed-by": "greeter" };
const SCHEMA = {
  type: "object",
  required: ["spec"],
  properties: {
    spec: { type: "object", required: ["text"], properties: { text: { type: "string" } } },
    status: { type: "object", properties: { observedGeneration: { type: "integer" } } },
  },
};
const CRD = {
  apiVersion: "apiextensions.k8s.io/v1",
  kind: "CustomResourceDefinition",
  metadata: { name: CRD_NAME },
  spec: {
    group: "example.com",
    scope: "Namespaced",
    names: { plural: "greetings", kind: "Greeting" },
    versions: [
      { name: "v1", served: true, storage: true, subresources: { status: {} }, schema: { openAPIV3Schema: SCHEMA } },
    ],
  },
};

const stopping = new AbortController();
for (const signal of ["SIGTERM", "SIGINT"]) process.once(signal, () => stopping.abort());

const cluster = await connect({ userAgent: "greeter/1.0" });
await cluster.patch(`/apis/apiextensions.k8s.io/v1/customresourcedefinitions/${CRD_NAME}`, CRD, { type: "apply" });
await cluster.waitForCrd(CRD_NAME);

// Every instance keeps its caches, so that a new leader starts at once.
const greetings = cluster.cache<Greeting>(`/apis/${API_VERSION}/greetings`);
const configMaps = cluster.cache("/api/v1/configmaps", { labelSelector: "app.kubernetes.io/managed-by=greeter" });
await Promise.all([greetings.synced, configMaps.synced]);
// A cache fails on an error that retrying cannot fix, such as a 403. The unhandled rejection then ends the process.
void Promise.all([greetings.done, configMaps.done]);

/** Both writes are safe to repeat, so the queue may try again after any error, even one whose outcome is unknown. */
async function reconcile(key: string, signal: AbortSignal): Promise<void> {
  const [namespace = "", name = ""] = key.split("/");
  const greeting = greetings.get(name, namespace);
  // The garbage collector deletes the ConfigMap of a Greeting that is gone.
  if (!greeting?.metadata || greeting.metadata.deletionTimestamp) return;
  const { uid, generation } = greeting.metadata;

  const owner = { apiVersion: API_VERSION, kind: "Greeting", name, uid, controller: true };
  const metadata = { name, labels: MANAGED, ownerReferences: [owner] };
  const configMap = { apiVersion: "v1", kind: "ConfigMap", metadata, data: { text: greeting.spec.text } };
  const apply = { type: "apply", force: true, signal } as const;
  await cluster.patch(`/api/v1/namespaces/${namespace}/configmaps/${name}`, configMap, apply);

  const statusPath = `/apis/${API_VERSION}/namespaces/${namespace}/greetings/${name}/status`;
  const observed = (latest: Greeting): Greeting => ({ ...latest, status: { observedGeneration: generation } });
  await cluster.update(statusPath, observed, { signal }).catch((error: unknown) => {
    if (!(error instanceof ApiError && error.code === 404)) throw error;
  });
}

await cluster.lead({ namespace: "default", name: "greeter", signal: stopping.signal }, async (term) => {
  console.log("leading");
  const queue = new WorkQueue((key) => reconcile(key, term), { workers: 4 });
  const enqueue = ({ object: { metadata } }: { object: KubernetesObject }): void =>
    queue.add(`${metadata?.namespace}/${metadata?.name}`);
  const subscriptions = [greetings.subscribe(enqueue), configMaps.subscribe(enqueue)];

  await once(term, "abort");
  for (const unsubscribe of subscriptions) unsubscribe();
  await queue.close();
  console.log("no longer leading");
});
await cluster.close();
