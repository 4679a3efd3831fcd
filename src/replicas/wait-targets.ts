// Defines what `kubemoor wait` can wait for.
import { hasStatusCode } from "../api/errors.js";
import { type ApiServerReplica, REPLICAS } from "../api/kubemoor.js";
import { parseServer } from "../base/address.js";
import { ConfigError } from "../base/errors.js";
import { listSome } from "../base/text.js";
import type { ApiClient } from "../kube/api-client.js";
import type { Session } from "../kube/session.js";
import { lookUpReplica, UnknownReplicaError } from "./change/look-up.js";
import { maintenanceOf, type NamedReplica } from "./change/target.js";
import { compare } from "./compare/compare.js";
import { STORAGE_VERSIONS } from "./compare/comparisons.js";
import { describeDrain } from "./drains-in-force.js";
import { whyDisagreeing, whyNotServing } from "./fitness.js";
import { findSchemaLag, type SchemaNode } from "./observe/crd-schema.js";
import { pathOf, readServed, readStorageVersions } from "./observe/discovery.js";
import type { ProbedReplica } from "./observe/replica-list.js";
import { observeApis } from "./observe/observe.js";
import { listIfAllowed } from "./observe/shared-objects.js";
import { describeFinding } from "./report.js";
import { parseSettingTarget } from "./wait-settings.js";

const MAX_NAMED = 3;

/** What is missing takes a line for each replica that is behind. */
export interface WaitTarget {
  /** The target is about one replica, so the others need not be ready. */
  readonly isOneReplica?: boolean;
  /** A replica that is away would come back without it, so that one is waited for too. */
  readonly isPerReplica?: boolean;
  findMissing(session: Session, ready: readonly ProbedReplica[], members: readonly ProbedReplica[]): Promise<string[]>;
}

interface CrdObject {
  spec: {
    group: string;
    names: { plural: string; kind: string };
    versions: { name: string; served: boolean; storage: boolean; schema?: { openAPIV3Schema?: SchemaNode } }[];
  };
}

export function parseWaitTarget(text: string): WaitTarget {
  if (text === "storage-versions")
    return { isPerReplica: true, findMissing: (_, ready) => storageVersionsAgree(ready) };
  const setting = parseSettingTarget(text);
  if (setting) return { isPerReplica: true, findMissing: ({ api }, ready) => onEach(ready, setting(api)) };
  const [, replica] = /^(?:apiserver)?replicas?\/(.+)$/i.exec(text) ?? [];
  if (replica) return oneReplica(replica);
  const [, kind = "", name = ""] = /^([a-z.\d]+)\/([a-z\d][a-z\d.-]*)$/i.exec(text) ?? [];
  if (/^(crd|customresourcedefinition)s?(\.|$)/i.test(kind) && name.includes("."))
    return { findMissing: ({ api }, ready) => crdIsServed(name, api, ready) };
  if (/^apiservices?(\.|$)/i.test(kind) && name.includes("."))
    return { findMissing: (_, ready) => apiServiceIsServed(name, ready) };
  throw new ConfigError(
    `cannot wait for ${JSON.stringify(text)}: give replica/NAME, crd/PLURAL.GROUP, apiservice/VERSION.GROUP, gate/NAME=true, flag/NAME=VALUE, configuration/KIND=HASH or storage-versions`,
  );
}

/** A name that nobody knows is waited for too, since its node may be about to join. */
function oneReplica(wanted: string): WaitTarget {
  let target: NamedReplica | undefined;
  const findMissing: WaitTarget["findMissing"] = async (session, _, members) => {
    const { value: objects = [] } = await listIfAllowed<ApiServerReplica>(session.api, REPLICAS);
    try {
      target ??= await lookUpReplica(session, wanted, { objects, members });
    } catch (error) {
      if (error instanceof UnknownReplicaError) return [error.message];
      throw error;
    }
    const { name, address } = target;
    const member = members.find((each) => each.address === address);
    const maintenance = maintenanceOf(objects, target);
    // Its node may be about to restart the apiserver, or itself.
    if (maintenance) return [describeDrain({ name, address, maintenance, containment: null })];
    const why =
      whyNotServing(name, member) ?? (await whyDisagreeing(session, { name, endpoint: parseServer(address) }));
    return why ? [why] : [];
  };
  return { isOneReplica: true, findMissing };
}

async function onEach(
  ready: readonly ProbedReplica[],
  describeMissing: (member: ProbedReplica) => Promise<string | undefined>,
): Promise<string[]> {
  const missing = await Promise.all(ready.map(async (member) => [member.name, await describeMissing(member)] as const));
  return missing.flatMap(([name, what]) => (what ? [`${name} ${what}`] : []));
}

async function crdIsServed(name: string, api: ApiClient, ready: readonly ProbedReplica[]): Promise<string[]> {
  const crd = await api
    .get<CrdObject>(`/apis/apiextensions.k8s.io/v1/customresourcedefinitions/${name}`)
    .catch((error: unknown) => {
      if (!hasStatusCode(error, 404)) throw error;
    });
  if (!crd) return [`CRD ${name} does not exist`];
  const { group, names, versions } = crd.spec;
  const wanted = versions.filter(({ served }) => served).map((version) => `${group}/${version.name}`);
  const stored = versions.find(({ storage }) => storage)?.name ?? "";
  return onEach(ready, async ({ client }) => {
    const served = await readServed(client);
    if (!served.value) return `does not show which APIs it serves: ${served.unknown}`;
    for (const groupVersion of wanted) {
      // A replica's discovery and its CRD handler are brought up to date separately. A 403 comes before the handler, and says nothing.
      const { status } = await client
        .request(`${pathOf(groupVersion)}/${names.plural}?limit=1`)
        .catch(() => ({ status: 503 }));
      if (!served.value.resources.get(groupVersion)?.includes(names.plural) || (status !== 200 && status !== 403))
        return `does not serve ${groupVersion} ${names.plural}`;
    }
    for (const { name: version, schema } of versions.filter((each) => each.served)) {
      const lag = await findSchemaLag(client, { group, version, kind: names.kind }, schema?.openAPIV3Schema ?? {});
      if (lag) return lag;
    }
    const storage = await readStorageVersions(client, {
      resources: new Map(wanted.map((each) => [each, [names.plural]])),
    });
    const actual = storage.value?.[name];
    if (!actual && wanted.length > 0)
      return `does not publish a storage version for ${name}${storage.unknown ? `: ${storage.unknown}` : ""}`;
    // A version with an unusual name shows only as its hash.
    return actual?.startsWith("v") && !actual.endsWith("=") && actual !== stored
      ? `still stores ${name} as ${actual}, not ${stored}`
      : undefined;
  });
}

function apiServiceIsServed(name: string, ready: readonly ProbedReplica[]): Promise<string[]> {
  const groupVersion = name.replace(/^([^.]+)\.(.*)$/, "$2/$1").replace(/^\//, "");
  return onEach(ready, async ({ client }) => {
    const [served, direct] = await Promise.all([
      readServed(client),
      client.readJson(pathOf(groupVersion), "read discovery"),
    ]);
    return served.value?.resources.has(groupVersion) && direct.value
      ? undefined
      : `does not serve ${groupVersion}${direct.unknown ? ` (${direct.unknown})` : ""}`;
  });
}

async function storageVersionsAgree(ready: readonly ProbedReplica[]): Promise<string[]> {
  const seen = await Promise.all(ready.map(async (member) => ({ name: member.name, ...(await observeApis(member)) })));
  const { findings, unknown } = compare(STORAGE_VERSIONS, seen);
  return [
    ...unknown,
    ...(findings.length > 0
      ? [
          listSome(
            findings.map((each) => `(${describeFinding(each)})`),
            MAX_NAMED,
          ),
        ]
      : []),
  ];
}
