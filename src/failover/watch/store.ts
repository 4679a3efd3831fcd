import type { KubernetesObject, WatchEvent } from "../../api/calls.js";

interface StoredObject<T> {
  // The uid and the version are copied out, since the consumer is handed the object and may change it.
  readonly uid: string | undefined;
  readonly version: string | undefined;
  readonly object: T;
}

/** A store holds what a watch's consumer has been told, so that a new list can be turned into the events that it missed. */
export class Store<T extends KubernetesObject> {
  onChange: ((before: T | undefined, after: T | undefined, event: WatchEvent<T>) => void) | undefined;
  /** No list has been applied yet, so none can take the consumer back in time. */
  isNew = true;

  constructor(private readonly objects: Map<string, StoredObject<T>> = new Map()) {}

  copy(): Store<KubernetesObject> {
    return new Store<KubernetesObject>(new Map(this.objects));
  }

  get(name: string, namespace?: string): T | undefined {
    return this.objects.get(keyOf({ metadata: { name, namespace } }))?.object;
  }

  list(): T[] {
    return Array.from(this.objects.values(), ({ object }) => object);
  }

  apply(event: WatchEvent<T>): void {
    const { type, object } = event;
    const key = keyOf(object);
    const before = this.objects.get(key)?.object;
    if (type === "DELETED") this.objects.delete(key);
    else this.objects.set(key, { uid: object.metadata?.uid, version: object.metadata?.resourceVersion, object });
    this.onChange?.(before, type === "DELETED" ? undefined : object, event);
  }

  /** The events that lead from here to `items`. Deletions come first, and the rest in the order that they happened. */
  difference(items: readonly T[]): WatchEvent<T>[] {
    const uids = new Map(items.map((item) => [keyOf(item), item.metadata?.uid]));
    const gone = [...this.objects].filter(([key, { uid }]) => !uids.has(key) || uids.get(key) !== uid);
    const changed = items.flatMap((object): WatchEvent<T>[] => {
      const before = this.objects.get(keyOf(object));
      if (!before || before.uid !== object.metadata?.uid) return [{ type: "ADDED", object }];
      return before.version === object.metadata?.resourceVersion ? [] : [{ type: "MODIFIED", object }];
    });
    const versionOf = ({ object }: WatchEvent<T>): number => Number(object.metadata?.resourceVersion) || 0;
    return [
      ...gone.map(([, { object }]): WatchEvent<T> => ({ type: "DELETED", object })),
      ...changed.toSorted((a, b) => versionOf(a) - versionOf(b)),
    ];
  }
}

function keyOf({ metadata }: KubernetesObject): string {
  return `${metadata?.namespace ?? ""}/${metadata?.name}`;
}
