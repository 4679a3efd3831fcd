// What `kubemoor wait` waits for.
import { hasStatusCode } from "../api/errors.js";
import { ConfigError } from "../base/errors.js";
import { listSome } from "../base/text.js";
import type { ApiClient } from "../kube/api-client.js";
import { compare, STORAGE_VERSIONS } from "./compare/compare.js";
import { pathOf, readServed, readStorageVersions } from "./observe/discovery.js";
import type { Member } from "./observe/members.js";
import { observeApis } from "./observe/observe.js";
import { describeFinding } from "./report.js";

const MAX_NAMED = 3;

/** Resolves to what is still missing, in a line for each laggard. */
export type Barrier = (api: ApiClient, ready: readonly Member[]) => Promise<string[]>;

interface Crd {
  spec: { group: string; names: { plural: string }; versions: { name: string; served: boolean; storage: boolean }[] };
}

export function parseBarrier(text: string): Barrier {
  if (text === "storage-versions") return storageVersionsAgree;
  const [, kind = "", name = ""] = /^([a-z.\d]+)\/([a-z\d][a-z\d.-]*)$/i.exec(text) ?? [];
  if (/^(crd|customresourcedefinition)s?(\.|$)/i.test(kind) && name.includes("."))
    return (api, ready) => crdIsServed(name, api, ready);
  if (/^apiservices?(\.|$)/i.test(kind) && name.includes(".")) return (_, ready) => apiServiceIsServed(name, ready);
  throw new ConfigError(
    `cannot wait for ${JSON.stringify(text)}: give crd/PLURAL.GROUP, apiservice/VERSION.GROUP or storage-versions`,
  );
}

async function onEach(
  ready: readonly Member[],
  lack: (member: Member) => Promise<string | undefined>,
): Promise<string[]> {
  const lacks = await Promise.all(ready.map(async (member) => [member.name, await lack(member)] as const));
  return lacks.flatMap(([name, what]) => (what ? [`${name} ${what}`] : []));
}

async function crdIsServed(name: string, api: ApiClient, ready: readonly Member[]): Promise<string[]> {
  const crd = await api
    .get<Crd>(`/apis/apiextensions.k8s.io/v1/customresourcedefinitions/${name}`)
    .catch((error: unknown) => {
      if (!hasStatusCode(error, 404)) throw error;
    });
  if (!crd) return [`there is no CRD ${name}`];
  const { group, names, versions } = crd.spec;
  const wanted = versions.filter(({ served }) => served).map((version) => `${group}/${version.name}`);
  const stored = versions.find(({ storage }) => storage)?.name ?? "";
  return onEach(ready, async ({ line }) => {
    const served = await readServed(line);
    if (!served.value) return `cannot be read: ${served.unknown}`;
    for (const groupVersion of wanted) {
      // Discovery and the handler are brought up to date separately. A 403 comes before the handler, and says nothing.
      const { status } = await line
        .ask(`${pathOf(groupVersion)}/${names.plural}?limit=1`)
        .catch(() => ({ status: 503 }));
      if (!served.value.resources.get(groupVersion)?.includes(names.plural) || (status !== 200 && status !== 403))
        return `does not serve ${groupVersion} ${names.plural}`;
    }
    const storage = await readStorageVersions(line, {
      resources: new Map(wanted.map((each) => [each, [names.plural]])),
    });
    const has = storage.value?.[name];
    if (!has && wanted.length > 0) return `does not say what it stores${storage.unknown ? `: ${storage.unknown}` : ""}`;
    // A version with an unusual name shows only as its hash.
    return has?.startsWith("v") && !has.endsWith("=") && has !== stored
      ? `still stores ${has}, not ${stored}`
      : undefined;
  });
}

function apiServiceIsServed(name: string, ready: readonly Member[]): Promise<string[]> {
  const groupVersion = name.replace(/^([^.]+)\.(.*)$/, "$2/$1").replace(/^\//, "");
  return onEach(ready, async ({ line }) => {
    const [served, direct] = await Promise.all([
      readServed(line),
      line.readJson(pathOf(groupVersion), "read discovery"),
    ]);
    return served.value?.resources.has(groupVersion) && direct.value
      ? undefined
      : `does not serve ${groupVersion}${direct.unknown ? ` (${direct.unknown})` : ""}`;
  });
}

async function storageVersionsAgree(_: ApiClient, ready: readonly Member[]): Promise<string[]> {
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
