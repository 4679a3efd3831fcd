import { GROUP } from "../api/kubemoor.js";

type Schema = Readonly<Record<string, unknown>>;

const text = (description: string, more: Schema = {}): Schema => ({ type: "string", description, ...more });
const list = (description: string, items: Schema, more: Schema = {}): Schema => ({
  type: "array",
  description,
  items,
  ...more,
});
const map = (description: string, values: Schema): Schema => ({
  type: "object",
  description,
  additionalProperties: values,
});
const record = (description: string, properties: Schema, more: Schema = {}): Schema => ({
  type: "object",
  description,
  properties,
  ...more,
});
const column = (name: string, jsonPath: string, type: string = "string"): Schema => ({ name, type, jsonPath });

const STRING = { type: "string" };
const IP = {
  ...STRING,
  maxLength: 45,
  "x-kubernetes-validations": [{ rule: "isIP(self)", message: "must be an IP address, with no prefix length" }],
};
const LABEL_VALUE = { maxLength: 63, pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$" };

interface Definition {
  readonly kind: string;
  readonly plural: string;
  readonly description: string;
  readonly spec: Schema;
  readonly status?: Schema;
  readonly columns: readonly Schema[];
}

const NODE_INVENTORY: Definition = {
  kind: "NodeInventory",
  plural: "nodeinventories",
  description: "Gives or overrides the addresses and labels of the Node of the same name.",
  spec: record("What the Node should have.", {
    internalIPs: list(
      "Its addresses in the cluster, the primary first. They replace those that the node published.",
      IP,
      { maxItems: 8 },
    ),
    externalIPs: list("Its addresses from outside. Nodes behind one NAT may share one.", IP, { maxItems: 8 }),
    zone: text("Its topology.kubernetes.io/zone label.", LABEL_VALUE),
    region: text("Its topology.kubernetes.io/region label.", LABEL_VALUE),
    labels: map("Other labels. One that is removed here stays on the Node.", { ...STRING, ...LABEL_VALUE }),
  }),
  columns: [
    column("Internal-IPs", ".spec.internalIPs"),
    column("External-IPs", ".spec.externalIPs"),
    column("Zone", ".spec.zone"),
  ],
};

export function crds(): object[] {
  return [NODE_INVENTORY].map(({ kind, plural, description, spec, status, columns }) => ({
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${plural}.${GROUP}` },
    spec: {
      group: GROUP,
      scope: "Cluster",
      names: { kind, plural, singular: kind.toLowerCase(), categories: ["kubemoor"] },
      versions: [
        {
          name: "v1",
          served: true,
          storage: true,
          subresources: status && { status: {} },
          additionalPrinterColumns: [...columns, column("Age", ".metadata.creationTimestamp", "date")],
          schema: { openAPIV3Schema: record(description, { spec, status }) },
        },
      ],
    },
  }));
}
