import type { Scenario } from "../scenario/scenario.js";

interface Schema {
  readonly type: string;
  readonly properties?: Readonly<Record<string, Schema>>;
  readonly additionalProperties?: Schema;
  readonly items?: Schema;
  readonly required?: readonly string[];
}

interface Crd {
  readonly metadata: { readonly name: string };
  readonly spec: {
    readonly scope: string;
    readonly names: { readonly kind: string; readonly categories?: readonly string[] };
    readonly versions: readonly {
      readonly name: string;
      readonly served: boolean;
      readonly schema: { readonly openAPIV3Schema: Schema };
      readonly subresources?: object;
      readonly selectableFields?: readonly { readonly jsonPath: string }[];
    }[];
  };
}

/** The schemas as the apiserver holds them. They cover the fields that no stored object happens to have. */
export async function observeCrds(scenario: Scenario): Promise<string[]> {
  const { items } = await scenario.api<{ items: Crd[] }>(
    "GET",
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
  );
  return items.flatMap(({ metadata, spec: { scope, names, versions } }) =>
    versions
      .filter(({ served }) => served)
      .flatMap(({ name, schema, subresources = {}, selectableFields = [] }) =>
        [
          `is ${metadata.name}, of scope ${scope}`,
          ...(names.categories ?? []).map((category) => `is in category ${category}`),
          ...Object.keys(subresources).map((subresource) => `has subresource ${subresource}`),
          ...selectableFields.map(({ jsonPath }) => `${jsonPath} is selectable`),
          ...describeSchema(schema.openAPIV3Schema, ""),
        ].map((fact) => `${names.kind} ${name} ${fact}`),
      ),
  );
}

function describeSchema(
  { properties = {}, additionalProperties, items, required = [] }: Schema,
  path: string,
): string[] {
  const child = (schema: Schema | undefined, at: string, note: string = ""): string[] =>
    schema ? [`${at}: ${schema.type}${note}`, ...describeSchema(schema, at)] : [];
  return [
    ...Object.entries(properties).flatMap(([key, schema]) =>
      child(schema, `${path}.${key}`, required.includes(key) ? ", required" : ""),
    ),
    ...child(additionalProperties, `${path}.*`),
    ...child(items, `${path}[]`),
  ];
}
