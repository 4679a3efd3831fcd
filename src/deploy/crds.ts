import { CONTROL_PLANE_NAME, GROUP } from "../api/kubemoor.js";
import { TOPICS } from "../replicas/report.js";

type OpenApiSchema = Readonly<Record<string, unknown>>;

const text = (description: string, more: OpenApiSchema = {}): OpenApiSchema => ({
  type: "string",
  description,
  ...more,
});
const list = (description: string, items: OpenApiSchema, more: OpenApiSchema = {}): OpenApiSchema => ({
  type: "array",
  description,
  items,
  ...more,
});
const map = (description: string, values: OpenApiSchema): OpenApiSchema => ({
  type: "object",
  description,
  additionalProperties: values,
});
const record = (description: string, properties: OpenApiSchema, more: OpenApiSchema = {}): OpenApiSchema => ({
  type: "object",
  description,
  properties,
  ...more,
});
const column = (name: string, jsonPath: string, type: string = "string"): OpenApiSchema => ({ name, type, jsonPath });

const STRING = { type: "string" };
const IP = {
  ...STRING,
  maxLength: 45,
  "x-kubernetes-validations": [{ rule: "isIP(self)", message: "must be an IP address, with no prefix length" }],
};
const LABEL_VALUE = { maxLength: 63, pattern: "^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$" };

interface CrdDefinition {
  readonly kind: string;
  readonly plural: string;
  readonly description: string;
  readonly spec: OpenApiSchema;
  readonly status?: OpenApiSchema;
  readonly columns: readonly OpenApiSchema[];
  /** `version` is merged into the CRD's `versions[0]`, and `schema` into the top of its `openAPIV3Schema`. */
  readonly version?: OpenApiSchema;
  readonly schema?: OpenApiSchema;
}

const NODE_INVENTORY: CrdDefinition = {
  kind: "NodeInventory",
  plural: "nodeinventories",
  description: "Gives or overrides the addresses and labels of the Node of the same name.",
  spec: record("What the Node should have.", {
    internalIPs: list(
      "The Node's InternalIP addresses, the primary first. They replace those that the node published.",
      IP,
      { maxItems: 8 },
    ),
    externalIPs: list("The Node's ExternalIP addresses. Nodes behind one NAT may share one.", IP, { maxItems: 8 }),
    zone: text("The Node's topology.kubernetes.io/zone label.", LABEL_VALUE),
    region: text("The Node's topology.kubernetes.io/region label.", LABEL_VALUE),
    labels: map("Other labels for the Node. A label that is removed here stays on the Node.", {
      ...STRING,
      ...LABEL_VALUE,
    }),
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
const count = (description: string): OpenApiSchema => ({ type: "integer", description });
const rule = (test: string, message: string): OpenApiSchema => ({
  "x-kubernetes-validations": [{ rule: test, message }],
});
const conditionColumn = (name: string, type: string): OpenApiSchema =>
  column(name, `.status.conditions[?(@.type=="${type}")].status`);

const REPLICA: CrdDefinition = {
  kind: "APIServerReplica",
  plural: "apiserverreplicas",
  description: "One kube-apiserver, and what it serves.",
  spec: record(
    "Which replica this is, and whether clients should use it.",
    {
      address: text("The replica's address, as ip:port.", {
        maxLength: 60,
        pattern: "^([0-9.]+|\\[[0-9a-f:]+\\]):[0-9]+$",
        ...rule("self == oldSelf", "spec.address cannot change"),
      }),
      drained: {
        ...BOOLEAN,
        description: "If true, balancers and library clients avoid this replica while any other replica serves.",
      },
    },
    { required: ["address"] },
  ),
  status: record(
    "The replica's state. Unless that is ready, the versions, gates, APIs and keys are from when it was last ready.",
    {
      name: text("The name of the replica's host, from its serving certificate."),
      state: text("One of ready, unready, unreachable or untrusted."),
      since: text("When the replica entered that state.", TIME),
      startedAt: text("When the kube-apiserver process started.", TIME),
      version: text("The version of the kube-apiserver binary, when the replica was last ready."),
      emulatedVersion: text("The version that the replica behaves as, which --emulated-version sets."),
      featureGates: map("Every feature gate that the replica knows, and whether it is on.", BOOLEAN),
      flags: map("The replica's flags, from /flagz or its static pod, with any password or token hidden.", STRING),
      apis: map("The resources that the replica serves, by group version.", { type: "array", items: STRING }),
      storageVersions: map("The version in which the replica stores each resource, or that version's hash.", STRING),
      serviceAccountKeys: list("The ids of the service account keys whose tokens the replica accepts.", STRING),
      configurations: map(
        "The start of the SHA-256 of the replica's encryption, authentication, authorization and admission files.",
        STRING,
      ),
      serviceRange: text("The replica's --service-cluster-ip-range, where that is known."),
      certificate: record("The replica's serving certificate, as last seen.", {
        issuer: STRING,
        notAfter: { ...STRING, ...TIME },
        names: { type: "array", items: STRING },
      }),
    },
  ),
  columns: [
    column("Host", ".status.name"),
    column("State", ".status.state"),
    column("Version", ".status.version"),
    column("Drained", ".spec.drained", "boolean"),
  ],
  version: { selectableFields: [{ jsonPath: ".spec.drained" }] },
  schema: { required: ["spec"] },
};

const CONTROL_PLANE: CrdDefinition = {
  kind: "ControlPlane",
  plural: "controlplanes",
  description: "What all the apiservers have in common, and where they differ.",
  spec: record("What must hold on every replica.", {
    version: text("The version that every replica must run, such as 1.34 or 1.34.3.", {
      pattern: "^v?[0-9]+\\.[0-9]+(\\.[0-9]+)?$",
    }),
    featureGates: map("Feature gates, and the value that each must have.", BOOLEAN),
    flags: map("Flags of kube-apiserver, and the value that each must have. An empty one must not be set.", STRING),
    containment: {
      ...BOOLEAN,
      description:
        "Whether the controller drains a replica that alone cannot reach a webhook, or whose etcd has diverged. The default is true.",
    },
    certificateNames: list("Names that every serving certificate must have.", STRING),
    ignore: list("Findings to ignore: a topic, or topic/subject in which * stands for anything.", {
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
    replicas: count("How many replicas are known."),
    readyReplicas: count("How many replicas are ready."),
    version: text("The ready replicas' version, if they all have the same one."),
    featureGates: list("The feature gates that are on in every ready replica.", STRING),
    apis: list("The resources that every ready replica serves, as group/version/resource.", STRING),
    findingCount: count("How many findings there are."),
    findings: list(
      "The first hundred findings, without those that spec.gracePeriod still excuses.",
      record("One finding.", {
        topic: STRING,
        subject: STRING,
        replicas: list("The replicas that differ from the majority, or all of them if there is no majority.", STRING),
        message: STRING,
        remedy: STRING,
      }),
    ),
    history: list(
      "The last thirty times that a condition had the reason Differs, oldest first.",
      record("One difference.", {
        condition: STRING,
        message: STRING,
        since: { ...STRING, ...TIME },
        until: { ...STRING, ...TIME },
      }),
    ),
    conditions: list(
      "One condition for each topic on which the replicas are compared.",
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
