// Reads manifests and `kubectl get` dumps. No apiserver has validated these, so their shape is checked here.
import * as z from "zod";
import type { ObjectMeta, ServiceObject } from "../../../api/objects.js";
import { ConfigError } from "../../../base/errors.js";
import { listSome } from "../../../base/text.js";
import type { FieldPath, YamlFile } from "../../../base/yaml/file.js";
import { SERVICE_NAME_LABEL } from "../../watch/slice.js";
import { isServiceProxy } from "../installed-proxy.js";
import { findByAddress, type ServiceQuery } from "./service-query.js";
import { matchesAll, type Snapshot } from "./snapshot.js";

const MAX_SERVICES_NAMED = 10;

/** As in the API, null is the same as absent. */
const optional = <T extends z.ZodType>(schema: T): z.ZodType<z.output<T> | undefined> =>
  schema.nullish().transform((value) => value ?? undefined);
const partial = <Shape extends z.ZodRawShape>(shape: Shape): z.ZodType<Partial<z.output<z.ZodObject<Shape>>>> =>
  z.looseObject(
    Object.fromEntries(Object.entries(shape).map(([key, each]) => [key, optional(each as z.ZodType)])),
  ) as never;

const text = z.string("must be text; put quotes around it");
const [texts, labels] = [z.array(text), z.record(z.string(), text)];
const port = z.int("must be a number, without quotes").min(0).max(65535);
const protocol = z.enum(["TCP", "UDP", "SCTP"]);
const policy = z.enum(["Cluster", "Local"]);
const metadata = partial({ name: text, namespace: text, creationTimestamp: text, labels, annotations: labels });
const names = z.array(z.object({ name: text }));
const requirements = z.array(z.object({ key: text, operator: text, values: optional(texts) }));
const containers = z.array(partial({ command: texts, args: texts, ports: z.array(partial({ name: text, protocol })) }));
const terms = partial({
  nodeSelectorTerms: z.array(partial({ matchExpressions: requirements, matchFields: requirements })),
});
const pod = partial({
  metadata,
  spec: partial({
    containers,
    initContainers: containers,
    nodeSelector: labels,
    volumes: z.array(partial({ configMap: partial({ name: text }) })),
    affinity: partial({ nodeAffinity: partial({ requiredDuringSchedulingIgnoredDuringExecution: terms }) }),
  }),
});
const workload = z.object({ metadata, spec: optional(partial({ template: pod })) });
const servicePort = z
  .object({ port })
  .and(partial({ name: text, protocol, nodePort: port, targetPort: z.union([text, port]) }));
const endpoint = partial({
  nodeName: text,
  zone: text,
  conditions: partial({ ready: z.boolean(), serving: z.boolean(), terminating: z.boolean() }),
  hints: partial({ forNodes: names, forZones: names }),
});

const SCHEMAS = {
  Service: z.object({
    metadata,
    spec: partial({
      type: z.enum(["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"]),
      selector: labels,
      clusterIP: text,
      clusterIPs: texts,
      externalIPs: texts,
      loadBalancerSourceRanges: texts,
      ports: z.array(servicePort),
      internalTrafficPolicy: policy,
      externalTrafficPolicy: policy,
    }),
    status: optional(partial({ loadBalancer: partial({ ingress: z.array(partial({ ip: text, ipMode: text })) }) })),
  }),
  EndpointSlice: z.object({
    metadata,
    addressType: z.enum(["IPv4", "IPv6", "FQDN"]),
    ports: optional(z.array(partial({ name: text, protocol, port }))),
    endpoints: optional(z.array(z.object({ addresses: texts }).and(endpoint))),
  }),
  Node: z.object({
    metadata,
    status: optional(
      partial({
        addresses: z.array(z.object({ type: text, address: text })),
        conditions: z.array(z.object({ type: text, status: text })),
      }),
    ),
  }),
  ConfigMap: z.object({ metadata, data: optional(labels) }),
  Pod: z.object({ metadata }).and(pod),
  Deployment: workload,
  StatefulSet: workload,
  DaemonSet: workload,
  ReplicaSet: workload,
};
type ObjectKind = keyof typeof SCHEMAS;

interface FileObject {
  readonly kind: unknown;
  readonly value: unknown;
  readonly file: YamlFile;
  readonly at: FieldPath;
}

/** With no `query`, the files must hold exactly one Service. */
export function snapshotOfFiles(
  files: readonly YamlFile[],
  query: ServiceQuery | undefined,
  namespace?: string,
): Snapshot {
  const items = files.flatMap(itemsOf);
  const all = <K extends ObjectKind>(kind: K): z.output<(typeof SCHEMAS)[K]>[] => {
    const objects = items.filter((item) => item.kind === kind).map((item) => check(item, SCHEMAS[kind]));
    for (const { metadata: meta } of objects) meta.namespace ??= namespace ?? "default";
    // As with kubectl apply, the last object with a given name wins.
    return [...new Map(objects.map((object) => [keyOf(object), object])).values()] as never;
  };
  const [services, nodes, slices] = [all("Service"), all("Node"), all("EndpointSlice")];
  const service = query && "host" in query ? findByAddress(query, services, nodes) : pick(services, query, namespace);
  const slicesOf = (key: string): typeof slices =>
    slices.filter(({ metadata: meta }) => `${meta.namespace}/${meta.labels?.[SERVICE_NAME_LABEL]}` === key);

  const workloads = (["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"] as const).flatMap(all);
  const isInNamespace = ({ metadata: meta }: { metadata: ObjectMeta }): boolean =>
    meta.namespace === service.metadata.namespace;
  const pods = [
    ...all("Pod").filter(isInNamespace),
    ...workloads.filter(isInNamespace).flatMap(({ spec }) => spec?.template ?? []),
  ];
  const selected = pods.filter((each) => matchesAll(each.metadata?.labels, service.spec?.selector ?? {}));
  const own = slicesOf(keyOf(service));
  return {
    isLive: false,
    service,
    nodes,
    otherServices: services,
    forbidden: [],
    slices: own,
    apiSlices: slicesOf("default/kubernetes"),
    // Endpoints show that there are pods, though the files leave them out.
    pods:
      selected.length > 0 || (pods.length > 0 && !own.some(({ endpoints }) => endpoints?.length))
        ? selected
        : undefined,
    daemonSets: all("DaemonSet").filter(isServiceProxy),
    configMaps: all("ConfigMap"),
  };
}

function keyOf({ metadata: meta }: { metadata: ObjectMeta }): string {
  return `${meta.namespace}/${meta.name}`;
}

function itemsOf(file: YamlFile): FileObject[] {
  const { kind, items } = Object(file.value) as { kind?: unknown; items?: unknown };
  if (typeof kind !== "string") file.refuse([], "this is not a Kubernetes object: it has no kind");
  if (!kind.endsWith("List") || !Array.isArray(items)) return [{ kind, value: file.value, file, at: [] }];
  // The API's own lists leave the kind out of their items.
  return items.map((value: unknown, index) => ({
    kind: (Object(value) as { kind?: unknown }).kind ?? kind.replace(/List$/, ""),
    value,
    file,
    at: ["items", index],
  }));
}

function check({ value, file, at }: FileObject, schema: (typeof SCHEMAS)[ObjectKind]): { metadata: ObjectMeta } {
  const parsed = schema.safeParse(value);
  if (parsed.success)
    return parsed.data.metadata.name ? parsed.data : file.refuse([...at, "metadata"], "the object has no name");
  const { path = [], message = "" } = parsed.error.issues[0] ?? {};
  return file.refuse([...at, ...path], message);
}

function pick(
  services: readonly ServiceObject[],
  wanted: { readonly namespace: string | undefined; readonly name: string } | undefined,
  namespace: string | undefined,
): ServiceObject {
  const [found, ...others] = services.filter(
    ({ metadata: meta }) =>
      (!wanted || meta.name === wanted.name) && meta.namespace === (wanted?.namespace ?? namespace ?? meta.namespace),
  );
  if (found && others.length === 0) return found;
  if (services.length === 0) throw new ConfigError("the files hold no Service");
  const among = (found ? [found, ...others] : services).map(keyOf);

  throw new ConfigError(
    `${found ? "several Services fit" : "the files hold no such Service"}; name one of ${listSome(among, MAX_SERVICES_NAMED)}`,
  );
}
