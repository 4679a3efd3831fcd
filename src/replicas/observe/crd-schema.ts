// Finds out whether a replica has taken up a CRD's present schema. Its OpenAPI document comes from the same cache as its handler.
import { isDeepStrictEqual } from "node:util";
import type { DirectClient } from "./direct-client.js";

/** The listed keywords decide what is pruned, defaulted or refused, and OpenAPI v3 has them as they were written. */
const KEYWORDS = [
  ...["default", "enum", "format", "pattern", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"],
  ...["type", "x-kubernetes-validations"],
];
/** The apiserver gives these a schema of its own in every resource. */
const OF_EVERY_RESOURCE = ["apiVersion", "kind", "metadata"];

export interface SchemaNode {
  readonly [keyword: string]: unknown;
  readonly properties?: Readonly<Record<string, SchemaNode>>;
  readonly required?: readonly string[];
  readonly items?: SchemaNode;
  readonly additionalProperties?: SchemaNode | boolean;
}

interface GroupVersionKind {
  readonly group: string;
  readonly version: string;
  readonly kind: string;
}

/** Resolves to words that complete a sentence starting with the replica's name, or to undefined if the replica has the wanted schema. */
export async function findSchemaLag(
  client: DirectClient,
  gvk: GroupVersionKind,
  wanted: SchemaNode,
): Promise<string | undefined> {
  const { group, version, kind } = gvk;
  const { value, unknown } = await client.readJson<{ components?: { schemas?: Record<string, SchemaNode> } }>(
    `/openapi/v3/apis/${group}/${version}`,
    "read /openapi (the system:discovery role)",
  );
  const published = Object.values(value?.components?.schemas ?? {}).find((schema) =>
    isDeepStrictEqual(schema["x-kubernetes-group-version-kind"], [gvk]),
  );
  if (!published) return `does not publish the schema of ${kind} ${version}${unknown ? `: ${unknown}` : ""}`;
  const field = findDifferingField(wanted, published, "", true);
  return field === undefined ? undefined : `has another schema for ${field || "the root"} of ${kind} ${version}`;
}

export function findDifferingField(
  wanted: SchemaNode,
  published: SchemaNode,
  path: string,
  isResource: boolean,
): string | undefined {
  const isOwn = (name: string): boolean => !(isResource && OF_EVERY_RESOURCE.includes(name));
  const required = (schema: SchemaNode): Set<string> => new Set(schema.required?.filter(isOwn));
  const isSame = KEYWORDS.every((keyword) =>
    isDeepStrictEqual(wanted[keyword] || undefined, published[keyword] || undefined),
  );
  if (!isSame || !isDeepStrictEqual(required(wanted), required(published))) return path;
  const childrenOf = ({
    properties = {},
    items,
    additionalProperties: values,
  }: SchemaNode): Map<string, SchemaNode> => {
    const children = new Map(
      Object.entries(properties)
        .filter(([name]) => isOwn(name))
        .map(([name, child]) => [`.${name}`, child]),
    );
    if (items) children.set("[]", items);
    if (typeof values === "object") children.set(".*", values);
    return children;
  };
  const [ours, theirs] = [childrenOf(wanted), childrenOf(published)];
  for (const step of new Set([...ours.keys(), ...theirs.keys()])) {
    const [a, b] = [ours.get(step), theirs.get(step)];
    const field =
      a && b ? findDifferingField(a, b, path + step, a["x-kubernetes-embedded-resource"] === true) : path + step;
    if (field !== undefined) return field;
  }
  return undefined;
}
