// One collection of objects with its history, and the API's verbs on it.
export interface StoredObject {
  metadata: { name: string; uid?: string; resourceVersion?: string };
  spec?: Record<string, unknown>;
}

export interface EtcdChange {
  readonly type: "ADDED" | "MODIFIED" | "DELETED";
  readonly object: StoredObject;
}

export interface Reply {
  readonly code: number;
  readonly body: object;
}

export const refusal = (code: number): Reply => ({ code, body: { kind: "Status", code, message: "refused" } });

const FUTURE_REVISION: Reply = {
  code: 504,
  body: { kind: "Status", code: 504, details: { causes: [{ reason: "ResourceVersionTooLarge" }] } },
};

export class EtcdModel {
  /** The change at index N made revision N + 1. */
  readonly history: EtcdChange[] = [];
  private readonly ofOtherCollections = new WeakSet<EtcdChange>();
  readonly listeners: (() => void)[] = [];
  /** A watch or a page that needs an earlier revision gets 410 Gone. */
  compactedAt = 0;
  /** The name in each write whose body arrived, whether or not the write was then accepted. */
  readonly writesReceived: string[] = [];

  private restores = 0;

  get revision() {
    return this.history.length;
  }

  objects(revision = this.revision) {
    const byName = new Map<string, StoredObject>();
    for (const { type, object } of this.history.slice(0, revision).filter((change) => this.isOurs(change))) {
      if (type === "DELETED") byName.delete(object.metadata.name);
      else byName.set(object.metadata.name, object);
    }
    return byName;
  }

  put(name: string, spec?: StoredObject["spec"]) {
    const uid = this.objects().get(name)?.metadata.uid;
    return this.record(uid ? "MODIFIED" : "ADDED", {
      metadata: { name, uid: uid ?? `uid-${this.restores}-${this.revision}` },
      spec,
    });
  }

  delete(name: string) {
    const object = this.objects().get(name);
    if (object) this.record("DELETED", object);
  }

  /** The revision moves, and only a bookmark shows that. */
  changeAnotherCollection() {
    const change: EtcdChange = { type: "ADDED", object: { metadata: { name: "other" } } };
    this.ofOtherCollections.add(change);
    this.history.push(change);
    for (const listener of this.listeners) listener();
  }

  isOurs(change: EtcdChange) {
    return !this.ofOtherCollections.has(change);
  }

  compact() {
    this.compactedAt = this.revision;
  }

  /** Goes back to a snapshot. Later objects get new UIDs, though their revisions are used again. */
  restore(revision: number) {
    this.history.length = revision;
    this.compactedAt = Math.min(this.compactedAt, revision);
    this.restores++;
  }

  handle(method: string, { pathname, searchParams }: URL, sent: StoredObject | undefined): Reply {
    if (searchParams.has("limit")) return this.page(searchParams);
    const stored = this.objects().get(sent?.metadata.name ?? pathname.split("/").at(-1)!);
    if (!sent) return stored ? { code: 200, body: stored } : refusal(404);
    this.writesReceived.push(sent.metadata.name);
    if (method === "PUT" && !stored) return refusal(404);
    if (stored?.metadata.resourceVersion !== sent.metadata.resourceVersion) return refusal(409);
    return { code: 200, body: this.put(sent.metadata.name, sent.spec) };
  }

  private page(query: URLSearchParams): Reply {
    const [limit, start] = [Number(query.get("limit")), query.get("continue") ?? query.get("resourceVersion")];
    const [revision = this.revision, from = 0] = start && start !== "0" ? start.split(":").map(Number) : [];
    if (revision < this.compactedAt) return refusal(410);
    if (revision > this.revision) return FUTURE_REVISION;
    const name = /metadata\.name=([^,]*)/.exec(query.get("fieldSelector") ?? "")?.[1];
    const all = [...this.objects(revision).values()].filter(
      ({ metadata }) => metadata.name === (name ?? metadata.name),
    );
    const next = from + limit < all.length ? `${revision}:${from + limit}` : undefined;
    const metadata = { resourceVersion: String(revision), continue: next };
    return { code: 200, body: { metadata, items: all.slice(from, from + limit) } };
  }

  private record(type: EtcdChange["type"], { metadata, spec }: StoredObject) {
    const object = { metadata: { ...metadata, resourceVersion: String(this.revision + 1) }, spec };
    this.history.push({ type, object });
    for (const listener of this.listeners) listener();
    return object;
  }
}
