// Makes every replica call each webhook, so that their metrics show which of them reach it. Every write is a dry run.
import type { Labels, ObjectMeta } from "../../api/objects.js";
import { readingOf } from "../../api/reading.js";
import { withQuery } from "../../api/request-path.js";
import { mapConcurrently } from "../../base/collections.js";
import { SECOND } from "../../base/time/clock.js";
import type { ApiClient } from "../../kube/api-client.js";
import { pathOf } from "./discovery.js";
import type { ObservedReplica } from "./observe.js";
import { listIfAllowed } from "./shared-objects.js";

/** The apiserver gives a call up after this long, and counts it as failed. A webhook that works answers in milliseconds. */
const CALL_TIMEOUT_MS = 3 * SECOND;
const WEBHOOKS_AT_ONCE = 4;
const KINDS = ["mutating", "validating"];
const CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1";
/** A rule for every resource is tried on this one, which is valid with a name alone. */
const ANY_RESOURCE = { groupVersion: "v1", resource: "configmaps" };

interface LabelSelector {
  readonly matchLabels?: Labels;
  readonly matchExpressions?: readonly { key: string; operator: string; values?: readonly string[] }[];
}

interface AdmissionWebhook {
  readonly name: string;
  readonly rules?: readonly Record<"apiGroups" | "apiVersions" | "resources" | "operations", readonly string[]>[];
  readonly namespaceSelector?: LabelSelector;
  readonly objectSelector?: LabelSelector;
}

interface ConvertedCrd {
  readonly metadata: ObjectMeta;
  readonly spec: {
    readonly group: string;
    readonly names: { readonly plural: string };
    readonly versions: readonly { readonly name: string; readonly served: boolean; readonly storage: boolean }[];
    readonly conversion?: { readonly strategy: string };
  };
}

interface TrialRequest {
  readonly path: string;
  readonly post?: object;
  readonly patch?: object;
}

export interface WebhookTrial {
  /** The admission webhooks that should have been called, named as in the metrics. */
  readonly webhooks: readonly string[];
  /** Each entry of `unknown` says why some webhooks could not be listed. */
  readonly unknown: readonly string[];
  /** Each replica in `unconverted` failed a read that another replica served. A conversion that hangs is counted only after 30 s. */
  readonly unconverted: readonly { readonly webhook: string; readonly replica: ObservedReplica }[];
}

/** A request may miss its webhook, which only the counters show. */
export async function callWebhooks(api: ApiClient, replicas: readonly ObservedReplica[]): Promise<WebhookTrial> {
  const served = replicas[0]?.served.value?.resources ?? new Map<string, string[]>();
  const [crds, ...lists] = await Promise.all([
    listIfAllowed<ConvertedCrd>(api, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"),
    ...KINDS.map((kind) =>
      listIfAllowed<{ webhooks?: AdmissionWebhook[] }>(api, `${CONFIGURATIONS}/${kind}webhookconfigurations`),
    ),
  ]);
  const webhooks = lists.flatMap(({ value = [] }, index) =>
    value.flatMap((each) => each.webhooks ?? []).map((each) => ({ ...each, name: `${KINDS[index]} ${each.name}` })),
  );
  const writes = await mapConcurrently(webhooks, WEBHOOKS_AT_ONCE, (webhook) => guardedWrite(api, webhook, served));
  const converted = (crds.value ?? []).filter(({ spec }) => spec.conversion?.strategy === "Webhook");
  const conversions = (await mapConcurrently(converted, WEBHOOKS_AT_ONCE, (crd) => convertedReads(api, crd))).flat();
  const sendToAll = ({ path, ...body }: TrialRequest): Promise<{ replica: ObservedReplica; status?: number }[]> =>
    Promise.all(
      replicas.map(async (replica) => {
        const sending = replica.client.request(withQuery(path, { timeout: `${CALL_TIMEOUT_MS}ms` }), body);
        return { replica, status: (await readingOf(sending)).value?.status };
      }),
    );
  const [unconverted] = await Promise.all([
    mapConcurrently(conversions, WEBHOOKS_AT_ONCE, async ({ webhook, path }) => {
      const answers = await sendToAll({ path });
      const failing = answers.some(({ status }) => status === 200)
        ? answers.filter(({ status }) => status === 500 || status === 504)
        : [];
      return failing.map(({ replica }) => ({ webhook, replica }));
    }),
    mapConcurrently(writes.flat(), WEBHOOKS_AT_ONCE, sendToAll),
  ]);
  return {
    webhooks: webhooks.map(({ name }) => name),
    unknown: [crds, ...lists].flatMap(({ unknown }) => unknown ?? []),
    unconverted: unconverted.flat(),
  };
}

/** Returns a dry run that should call the webhook: an empty patch of an object that exists, or else a create, of a copy if there is one. */
async function guardedWrite(
  api: ApiClient,
  webhook: AdmissionWebhook,
  served: ReadonlyMap<string, readonly string[]>,
): Promise<TrialRequest[]> {
  const target = findTarget(webhook, served);
  if (!target) return [];
  const { groupVersion, resource, mayUpdate, mayCreate } = target;
  const pathIn = (namespace: string | undefined): string =>
    `${pathOf(groupVersion)}${namespace ? `/namespaces/${namespace}` : ""}/${resource}`;
  const namespace = (await firstOf(api, "/api/v1/namespaces", webhook.namespaceSelector))?.metadata.name;
  const existing =
    (await firstOf(api, pathIn(namespace), webhook.objectSelector)) ??
    (await firstOf(api, pathIn(undefined), webhook.objectSelector));
  const { name, labels = webhook.objectSelector?.matchLabels } = existing?.metadata ?? {};
  if (existing && mayUpdate)
    return [{ path: `${pathIn(existing.metadata.namespace)}/${encodeURIComponent(name ?? "")}?dryRun=All`, patch: {} }];
  if (!mayCreate) return [];
  const post = { ...existing, metadata: { generateName: "kubemoor-probe-", labels } };
  return [{ path: `${pathIn(existing && !existing.metadata.namespace ? undefined : namespace)}?dryRun=All`, post }];
}

/** A list comes from a cache that holds converted objects, and only a read of one object calls the webhook. */
async function convertedReads(
  api: ApiClient,
  { metadata, spec }: ConvertedCrd,
): Promise<{ webhook: string; path: string }[]> {
  const versions = spec.versions
    .filter(({ served }) => served)
    .toSorted((a, b) => Number(b.storage) - Number(a.storage));
  const roots = versions.map(({ name }) => `/apis/${spec.group}/${name}`);
  const { namespace, name } = (await firstOf(api, `${roots[0]}/${spec.names.plural}`))?.metadata ?? {};
  const object = `${namespace ? `/namespaces/${namespace}` : ""}/${spec.names.plural}/${encodeURIComponent(name ?? "")}`;
  return name ? roots.map((root) => ({ webhook: `conversion ${metadata.name}`, path: root + object })) : [];
}

/** What may not be listed, or has no namespace, is not tried in this way. */
async function firstOf(
  api: ApiClient,
  path: string,
  selector?: LabelSelector,
): Promise<{ metadata: ObjectMeta } | undefined> {
  const options = { query: { limit: 1, labelSelector: formatSelector(selector) }, timeoutMs: CALL_TIMEOUT_MS };
  return (await readingOf(api.get<{ items?: { metadata: ObjectMeta }[] }>(path, options))).value?.items?.[0];
}

function findTarget(
  { rules = [] }: AdmissionWebhook,
  served: ReadonlyMap<string, readonly string[]>,
): (typeof ANY_RESOURCE & { mayUpdate: boolean; mayCreate: boolean }) | undefined {
  const has = (list: readonly string[], item: string): boolean =>
    list.some((each) => each === item || /^\*(\/\*)?$/.test(each));
  const all = [...served].flatMap(([groupVersion, resources]) =>
    resources.map((resource) => ({ groupVersion, resource })),
  );
  for (const { apiGroups, apiVersions, resources, operations } of rules) {
    const [mayUpdate, mayCreate] = [has(operations, "UPDATE"), has(operations, "CREATE")];
    const target = [ANY_RESOURCE, ...all].find(({ groupVersion, resource }) => {
      const [version = "", group = ""] = groupVersion.split("/").reverse();
      return has(apiGroups, group) && has(apiVersions, version) && has(resources, resource);
    });
    if (target && (mayUpdate || mayCreate)) return { ...target, mayUpdate, mayCreate };
  }
  return undefined;
}

function formatSelector({ matchLabels = {}, matchExpressions = [] }: LabelSelector = {}): string {
  const expressions = matchExpressions.map(({ key, operator, values }) =>
    values ? `${key} ${operator.toLowerCase()} (${values.join()})` : `${operator === "Exists" ? "" : "!"}${key}`,
  );
  return [...Object.entries(matchLabels).map((pair) => pair.join("=")), ...expressions].join();
}
