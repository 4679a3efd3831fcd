// One server on the hub that is an admission webhook, a conversion webhook and an aggregated API, and that a replica can be cut off from.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import type { IncomingMessage } from "node:http";
import { createServer, type Server } from "node:https";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { sleep, waitFor } from "../wait.js";
import type { Apiserver } from "./apiserver.js";
import type { Cluster } from "./cluster.js";

export const GUARDED = "/api/v1/namespaces/default/podtemplates";
export const AGGREGATED_API = "v1.aggregated.example.com";
export const CONVERTED = { crd: "gadgets.example.com", path: "/apis/example.com/v2/gadgets" };
const WRITE_PAUSE_MS = 200;

interface Review {
  readonly apiVersion: string;
  readonly kind: string;
  readonly request: { uid: string; desiredAPIVersion?: string; objects?: object[] };
}

export class Webhooks {
  /** With a code, admission refuses every write on purpose. */
  refusesWith: number | undefined;
  private readonly server: Server;

  private constructor(
    private readonly cluster: Cluster,
    certificateDir: string,
  ) {
    const [cert, key] = ["crt", "key"].map((kind) => readFileSync(join(certificateDir, `apiserver.${kind}`)));
    this.server = createServer({ cert, key }, (request, response) =>
      this.answer(request).then(
        (body) =>
          response.writeHead(body ? 200 : 404, { "content-type": "application/json" }).end(JSON.stringify(body)),
        () => response.destroy(),
      ),
    );
  }

  static async start(cluster: Cluster): Promise<Webhooks> {
    const { ipv4 } = cluster.network.hub;
    const webhooks = new Webhooks(cluster, await cluster.pki.issueServing("webhooks", ipv4, []));
    await once(webhooks.server.listen(0, ipv4), "listening");
    return webhooks;
  }

  /** It guards PodTemplates, which nothing else writes. The function returned removes it. */
  guard(kind: "Validating" | "Mutating", name: string, fields: object = {}): Promise<() => Promise<unknown>> {
    const rules = [{ apiGroups: [""], apiVersions: ["v1"], resources: ["podtemplates"], operations: ["CREATE"] }];
    const usual = {
      name,
      rules,
      clientConfig: this.clientConfig,
      sideEffects: "None",
      admissionReviewVersions: ["v1"],
    };
    return this.install({
      apiVersion: "admissionregistration.k8s.io/v1",
      kind: `${kind}WebhookConfiguration`,
      metadata: { name },
      webhooks: [{ ...usual, ...fields }],
    });
  }

  async convert(): Promise<() => Promise<unknown>> {
    const schema = { openAPIV3Schema: { type: "object" } };
    const remove = await this.install({
      apiVersion: "apiextensions.k8s.io/v1",
      kind: "CustomResourceDefinition",
      metadata: { name: CONVERTED.crd },
      spec: {
        ...{ group: "example.com", scope: "Cluster", names: { plural: "gadgets", kind: "Gadget" } },
        versions: ["v1", "v2"].map((name) => ({ name, served: true, storage: name === "v1", schema })),
        conversion: {
          strategy: "Webhook",
          webhook: { conversionReviewVersions: ["v1"], clientConfig: this.clientConfig },
        },
      },
    });
    await waitFor("a Gadget", () =>
      this.install({ apiVersion: "example.com/v1", kind: "Gadget", metadata: { name: "one" } }),
    );
    return remove;
  }

  async aggregate(): Promise<() => Promise<unknown>> {
    const service = { name: "aggregated", namespace: "default" };
    const spec = { group: "aggregated.example.com", version: "v1", groupPriorityMinimum: 1, versionPriority: 1 };
    return this.install(
      {
        apiVersion: "v1",
        kind: "Service",
        metadata: service,
        spec: { type: "ExternalName", externalName: this.cluster.network.hub.ipv4 },
      },
      {
        apiVersion: "apiregistration.k8s.io/v1",
        kind: "APIService",
        metadata: { name: AGGREGATED_API },
        spec: { ...spec, insecureSkipTLSVerify: true, service: { ...service, port: this.port } },
      },
    );
  }

  /** The function returned repairs it. */
  async cutOff(
    replicas: readonly Apiserver[],
    how: "reject with tcp reset" | "drop" = "reject with tcp reset",
  ): Promise<() => Promise<unknown>> {
    const table = `table inet webhooks { chain out { type filter hook output priority 0; tcp dport ${this.port} ${how}; }; }`;
    const onEach = (rules: string): Promise<unknown> => Promise.all(replicas.map(({ host }) => host.nft(rules)));
    await onEach(table);
    return () => onEach("add table inet webhooks; delete table inet webhooks");
  }

  close(): void {
    this.server.close();
    this.server.closeAllConnections();
  }

  private get port(): number {
    return (this.server.address() as AddressInfo).port;
  }

  private get clientConfig(): object {
    return { url: `https://${this.cluster.network.hub.ipv4}:${this.port}/`, caBundle: btoa(this.cluster.pki.ca) };
  }

  private async install(...items: readonly object[]): Promise<() => Promise<unknown>> {
    const list = JSON.stringify({ apiVersion: "v1", kind: "List", items });
    await this.cluster.kubectl(["apply", "-f", "-"], list);
    return () => this.cluster.kubectl(["delete", "--ignore-not-found", "-f", "-"], list);
  }

  private async answer(incoming: IncomingMessage): Promise<object | undefined> {
    if (incoming.url?.split("?")[0] === "/apis/aggregated.example.com/v1") {
      const resources = [{ name: "things", kind: "Thing", singularName: "thing", namespaced: false, verbs: ["get"] }];
      return { kind: "APIResourceList", apiVersion: "v1", groupVersion: "aggregated.example.com/v1", resources };
    }
    if (incoming.method !== "POST") return undefined;
    const { apiVersion, kind, request } = (await json(incoming)) as Review;
    const { uid, objects, desiredAPIVersion } = request;
    const convertedObjects = objects?.map((object) => ({ ...object, apiVersion: desiredAPIVersion }));
    const status = this.refusesWith && { code: this.refusesWith, message: "refused on purpose" };
    const response = objects
      ? { uid, convertedObjects, result: { status: "Success" } }
      : { uid, allowed: !status, status };
    return { apiVersion, kind, response };
  }
}

export function podTemplate(): object {
  return { metadata: { generateName: "guarded-" }, template: { spec: { containers: [{ name: "a", image: "a" }] } } };
}

/** Makes guarded writes, as dry runs, straight to each of these replicas. The function returned stops that. */
export function writeThrough(replicas: readonly Apiserver[]): () => Promise<unknown> {
  let isWriting = true;
  const write = async (replica: Apiserver): Promise<void> => {
    while (isWriting) {
      // Their failing is the point.
      await replica.request(`${GUARDED}?dryRun=All&timeout=2s`, "POST", podTemplate()).catch(() => {});
      await sleep(WRITE_PAUSE_MS);
    }
  };
  const writing = Promise.all(replicas.map(write));
  return () => {
    isWriting = false;
    return writing;
  };
}
