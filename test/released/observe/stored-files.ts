// Has a build write one file of each stored format. test/lab/released.test.ts gives them to later builds.
import { stringify } from "yaml";
import type { Files } from "../record.js";
import { JOINING_NODE_NAME, KUBEMOOR_API, NODES } from "../scenario/objects.js";
import type { Scenario } from "../scenario/scenario.js";

export const ADDRESSES_ANNOTATION = "kubemoor.io/node-addresses";
export const CUSTOM_RESOURCE_PLURALS = ["apiserverreplicas", "controlplanes", "nodeinventories"];

export interface StoredObject {
  readonly apiVersion: string;
  readonly kind: string;
  readonly metadata: { readonly name: string; readonly annotations?: Readonly<Record<string, string>> };
  readonly spec: object;
  readonly status?: object;
}

/** This kubeconfig has no credentials, so that none are recorded. */
const PLAIN_KUBECONFIG = {
  apiVersion: "v1",
  kind: "Config",
  clusters: [{ name: "example", cluster: { server: "https://10.77.0.11:6443" } }],
  users: [{ name: "example", user: {} }],
  contexts: [{ name: "example", context: { cluster: "example", user: "example" } }],
  "current-context": "example",
};

/** node-ip prints no config file. This one sets every key, and is recorded once the build has accepted it. */
const NODE_IP_CONFIG = {
  apiVersion: "kubemoor.io/v1",
  kind: "NodeIPConfiguration",
  server: ["10.77.0.11"],
  subnet: ["10.77.0.0/24", "!10.77.0.2"],
  interface: ["eth*"],
  family: ["ipv6", "ipv4"],
  vpn: false,
  slaac: false,
  settle: "1s",
  envFile: "node-ip.env",
  stateDir: "state",
  nodeName: "example",
  kubeconfig: ["kubeconfig"],
  context: "example",
};

/** The daemons must have settled, and must still be running. */
export async function observeStoredFiles(scenario: Scenario): Promise<Files> {
  scenario.writeFile("plain.conf", stringify(PLAIN_KUBECONFIG));
  scenario.writeFile("node-ip/config.yaml", stringify(NODE_IP_CONFIG));
  await scenario.output("node-ip --config node-ip/config.yaml", { env: {} });
  return {
    "uplink.json": scenario.readFile("state/uplink.json"),
    "node-ip-config.yaml": scenario.readFile("node-ip/config.yaml"),
    "node-ip.json": scenario.readFile("node-ip/state/node-ip.json"),
    "node-ip.env": scenario.readFile("node-ip/node-ip.env"),
    "kubeconfig.yaml": await scenario.output(
      "kubeconfig plain.conf --server 10.77.0.11,[fd77::12]:6443,api.example.test:443",
    ),
    "node-addresses.json": await publishedAnnotation(scenario),
    ...(await customResources(scenario)),
  };
}

async function publishedAnnotation(scenario: Scenario): Promise<string> {
  const { metadata } = await scenario.api<StoredObject>("GET", `${NODES}/${JOINING_NODE_NAME}`);
  return metadata.annotations?.[ADDRESSES_ANNOTATION] ?? "";
}

async function customResources(scenario: Scenario): Promise<Files> {
  const files: Record<string, string> = {};
  for (const plural of CUSTOM_RESOURCE_PLURALS) {
    const { items } = await scenario.api<{ items: StoredObject[] }>("GET", `${KUBEMOOR_API}/${plural}`);
    // The last replica is the one that was drained and undrained, and so has that field.
    const { apiVersion, kind, metadata, spec, status } = items.at(-1) as StoredObject;
    const object = { apiVersion, kind, metadata: { name: metadata.name }, spec, status };
    files[`${plural}.json`] = `${JSON.stringify(object, null, 2)}\n`;
  }
  return files;
}
