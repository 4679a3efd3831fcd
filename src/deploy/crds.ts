import { CONTROL_PLANE_NAME, GROUP } from "../api/kubemoor.js";
import { TOPICS } from "../replicas/report.js";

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
  /** More for its version, and for the top of its schema. */
  readonly version?: Schema;
  readonly schema?: Schema;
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

const BOOLEAN = { type: "boolean" };
const DURATION = { pattern: "^([0-9]{1,6}(ms|s|m|h)){1,4}$" };
const TIME = { format: "date-time" };
const count = (description: string): Schema => ({ type: "integer", description });
const rule = (test: string, message: string): Schema => ({ "x-kubernetes-validations": [{ rule: test, message }] });
const conditionColumn = (name: string, type: string): Schema =>
  column(name, `.status.conditions[?(@.type=="${type}")].status`);

const REPLICA: Definition = {
  kind: "APIServerReplica",
  plural: "apiserverreplicas",
  description: "One kube-apiserver, and what it serves.",
  spec: record(
    "Which replica this is, and whether clients should use it.",
    {
      address: text("As ip:port.", {
        maxLength: 60,
        pattern: "^([0-9.]+|\\[[0-9a-f:]+\\]):[0-9]+$",
        ...rule("self == oldSelf", "cannot change"),
      }),
      drained: { ...BOOLEAN, description: "Balancers and library clients keep off it while any other serves." },
    },
    { required: ["address"] },
  ),
  status: record("What it served when it last answered.", {
    name: text("Its host's name, from its certificate."),
    state: text("ready, unready, unreachable or untrusted."),
    since: text("When it entered that state.", TIME),
    startedAt: text("When its process started.", TIME),
    version: text("Of its binary."),
    emulatedVersion: text("The version that it behaves as."),
    featureGates: map("Every gate that it knows.", BOOLEAN),
    apis: map("The resources of each group version.", { type: "array", items: STRING }),
    storageVersions: map("The version in which it stores each resource, or that version's hash.", STRING),
    serviceAccountKeys: list("The ids of the keys whose tokens it accepts.", STRING),
    configurations: map("The start of the hash of its encryption, authentication and authorization files.", STRING),
    serviceRange: text("Its Service range, where that is known."),
    certificate: record("Its serving certificate.", {
      issuer: STRING,
      notAfter: { ...STRING, ...TIME },
      names: { type: "array", items: STRING },
    }),
  }),
  columns: [
    column("Host", ".status.name"),
    column("State", ".status.state"),
    column("Version", ".status.version"),
    column("Drained", ".spec.drained", "boolean"),
  ],
  version: { selectableFields: [{ jsonPath: ".spec.drained" }] },
  schema: { required: ["spec"] },
};

const CONTROL_PLANE: Definition = {
  kind: "ControlPlane",
  plural: "controlplanes",
  description: "What all the apiservers have in common, and where they differ.",
  spec: record("What must hold on every replica.", {
    version: text("Such as 1.34, or 1.34.3.", { pattern: "^v?[0-9]+\\.[0-9]+(\\.[0-9]+)?$" }),
    featureGates: map("Gates, and the value that each must have.", BOOLEAN),
    certificateNames: list("Names that every serving certificate must have.", STRING),
    ignore: list("Differences to pass over: a topic, or topic/subject in which * stands for anything.", {
      ...STRING,
      pattern: `^(${TOPICS.join("|")})(/.+)?$`,
    }),
    gracePeriod: text(
      "How long a restart or an upgrade may last before it is a finding. The default is 15m.",
      DURATION,
    ),
    forgetAfter: text("How long a replica may be gone before its object is deleted. The default is 1h.", DURATION),
  }),
  status: record("What the ready replicas have in common.", {
    replicas: count("How many are known."),
    readyReplicas: count("How many are ready."),
    version: text("Their version, if they have the same."),
    featureGates: list("The gates that are on everywhere.", STRING),
    apis: list("What is served everywhere, as group/version/resource.", STRING),
    findingCount: count("How many findings there are."),
    findings: list(
      "The first hundred differences that are past their grace.",
      record("One difference.", {
        topic: STRING,
        subject: STRING,
        replicas: list("Those that depart.", STRING),
        message: STRING,
        remedy: STRING,
      }),
    ),
    conditions: list(
      "One for each topic.",
      record(
        "A standard condition.",
        {
          type: STRING,
          status: STRING,
          reason: STRING,
          message: STRING,
          lastTransitionTime: { ...STRING, ...TIME },
          observedGeneration: { type: "integer" },
        },
        { required: ["type", "status"] },
      ),
      { "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"] },
    ),
  }),
  columns: [
    column("Replicas", ".status.replicas", "integer"),
    column("Ready", ".status.readyReplicas", "integer"),
    column("Version", ".status.version"),
    conditionColumn("APIs", "APIsAgree"),
    conditionColumn("Storage", "StorageVersionsAgree"),
    column("Findings", ".status.findingCount", "integer"),
  ],
  schema: rule(
    `self.metadata.name == '${CONTROL_PLANE_NAME}'`,
    `there is one ControlPlane, named ${CONTROL_PLANE_NAME}`,
  ),
};

export function crds(): object[] {
  return [NODE_INVENTORY, REPLICA, CONTROL_PLANE].map(
    ({ kind, plural, description, spec, status, columns, version, schema }) => ({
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
            schema: { openAPIV3Schema: record(description, { spec, status }, schema) },
            ...version,
          },
        ],
      },
    }),
  );
}
