// Finds the usual reasons why a Service does not route as its owner expects. Each rule is a function of the same inputs.
import { labelOf } from "../../../api/objects.js";
import { isReady } from "../../routing/backends.js";
import { PROXY_NAME_LABEL } from "../../watch/service.js";
import { SERVICE_NAME_LABEL } from "../../watch/slice.js";
import { describeFallback, KEYS_ANNOTATION, labelKeys } from "../../watch/topology.js";
import type { ServiceFinding } from "../types.js";
import { hints } from "./hints.js";
import { hostnameKey } from "./hostname-key.js";
import { finding, type FindingInputs, listNames } from "./inputs.js";

const LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration";

type FindingRule = (inputs: FindingInputs) => Iterable<ServiceFinding>;

export function findingsOf(inputs: FindingInputs): ServiceFinding[] {
  const routing =
    inputs.frontends.length > 0 ? [endpoints, unknownNodes, topologyKeys, hostnameKey, hints, localPolicy] : [];
  const checks: FindingRule[] = [notProxied, selector, ...routing, removedField, omissions];
  const all = [...checks.flatMap((check) => [...check(inputs)]), ...inputs.proxy.findings];
  return [...new Map(all.map((each) => [each.message, each])).values()];
}

function* notProxied({ snapshot: { service } }: FindingInputs): Iterable<ServiceFinding> {
  const owner = service.metadata.labels?.[PROXY_NAME_LABEL];
  if (service.spec?.type === "ExternalName")
    yield finding(
      "external-name",
      `The Service is only a DNS alias for ${service.spec.externalName}, so no proxy routes it.`,
      "Explain the Service behind that name, if there is one.",
    );
  else if ([service.spec?.clusterIP, service.spec?.clusterIPs?.[0]].includes("None"))
    yield finding(
      "headless",
      "The Service is headless: clients get its pods' addresses from DNS, so no policy, hint or topology key applies.",
      "To have it routed, create it again without clusterIP: None.",
    );
  else if (owner !== undefined)
    yield finding(
      "another-proxy",
      `The Service's label ${PROXY_NAME_LABEL} hands it to another proxy, "${owner}".`,
      "Remove the label if no such proxy runs.",
    );
}

function* selector({ snapshot: { service, pods } }: FindingInputs): Iterable<ServiceFinding> {
  const wanted = Object.entries(service.spec?.selector ?? {})
    .map((pair) => pair.join("="))
    .join();
  if (!wanted || !pods) return;
  if (pods.length === 0)
    yield finding(
      "selector-matches-nothing",
      `No pod in ${service.metadata.namespace} has the labels ${wanted}.`,
      `Compare the selector with kubectl get pods -n ${service.metadata.namespace} --show-labels.`,
    );
  const offered = pods
    .flatMap(({ spec }) => [...(spec?.containers ?? []), ...(spec?.initContainers ?? [])])
    .flatMap(({ ports = [] }) => ports.flatMap(({ name, protocol = "TCP" }) => (name ? [`${name}/${protocol}`] : [])));
  for (const { targetPort, protocol = "TCP" } of pods.length > 0 ? (service.spec?.ports ?? []) : []) {
    if (typeof targetPort !== "string" || offered.includes(`${targetPort}/${protocol}`)) continue;
    yield finding(
      "port-name-matches-nothing",
      `No pod has a port named ${targetPort}/${protocol}; they have ${listNames(offered) || "no named ports"}.`,
      "Make targetPort a container port's name, or a number.",
    );
  }
}

function* endpoints({
  snapshot: { service, slices, pods, isLive },
  frontends,
}: FindingInputs): Iterable<ServiceFinding> {
  const hasSelector = Object.keys(service.spec?.selector ?? {}).length > 0;
  const listing = slices.filter((slice) => slice.endpoints?.length);
  if (slices.length === 0 && !isLive)
    return yield finding(
      "no-slices",
      "The files hold no EndpointSlice for the Service, so its endpoints are not known.",
      "Add the output of kubectl get endpointslices,nodes -o yaml.",
    );
  if (listing.length === 0 && !hasSelector)
    return yield finding(
      "no-endpoints",
      "The Service has no selector, and no EndpointSlice lists an endpoint for it.",
      `Give it a selector, or an EndpointSlice with the label ${SERVICE_NAME_LABEL}=${service.metadata.name}.`,
    );
  if (listing.length === 0 && pods?.length !== 0)
    return yield finding(
      "no-endpoints",
      "No EndpointSlice lists an endpoint for the Service.",
      "Check that its selector matches running pods, and that kube-controller-manager runs.",
    );

  const offered = listing
    .flatMap(({ ports }) => ports ?? [])
    .map(({ name = "", protocol = "TCP" }) => `"${name}"/${protocol}`);
  for (const { servicePort, backends } of listing.length > 0 ? frontends : []) {
    const wanted = `"${servicePort.name}"/${servicePort.protocol.toUpperCase()}`;
    if (!offered.includes(wanted) && !(hasSelector && pods))
      yield finding(
        "port-name-matches-nothing",
        `No EndpointSlice has a port named ${wanted}; they have ${listNames(offered) || "none"}.`,
        hasSelector
          ? "Make targetPort a container port's name, or a number."
          : "Give the EndpointSlice's port the name and protocol of the Service's.",
      );
    if (backends.length > 0 && !backends.some(isReady))
      yield finding(
        "none-ready",
        "None of the Service's endpoints is ready.",
        "Look at the pods' readiness probes with kubectl describe pod.",
      );
  }
}

function* unknownNodes({ snapshot, service, frontends }: FindingInputs): Iterable<ServiceFinding> {
  const backends = frontends.flatMap((frontend) => frontend.backends);
  const matters = labelKeys(service.topology).length > 0 || backends.some(({ forZones }) => forZones);
  if (snapshot.nodes.length === 0 && backends.length > 0 && matters)
    yield finding(
      "no-nodes",
      "The Nodes' labels are not known, and the routing depends on them, so what is shown may be wrong.",
      snapshot.isLive ? "Use credentials that may list Nodes." : "Add the output of kubectl get nodes -o yaml.",
    );
}

function* topologyKeys({
  service: { topology, topologyError },
  proxy,
  context,
  frontends,
  snapshot,
}: FindingInputs): Iterable<ServiceFinding> {
  if (topologyError)
    yield finding(
      "invalid-annotation",
      `${topologyError}, so the Service is routed ${describeFallback(topology)}.`,
      "Correct the annotation.",
    );
  if (!topology) return;
  if (proxy.kind === "kube-proxy")
    return yield finding(
      "annotation-has-no-effect",
      `${context.node.name} runs stock kube-proxy, on which ${KEYS_ANNOTATION} has no effect.`,
      "Run kubemoor proxy, or use trafficDistribution or internalTrafficPolicy: Local.",
    );
  if (proxy.isAssumed && snapshot.isLive)
    yield finding(
      "proxy-assumed",
      `Nothing shows that ${context.node.name} runs kubemoor proxy, and under any other ${KEYS_ANNOTATION} has no effect.`,
      "Run kubemoor status on the node to see which proxy it has, and then give explain --proxy.",
    );
  const endpointNodes = frontends.flatMap(({ backends }) => backends.flatMap(({ node }) => node ?? []));
  for (const key of snapshot.nodes.length > 0 ? labelKeys(topology) : []) {
    const lacking = [context.node.name, ...endpointNodes].filter(
      (name) => labelOf(context.labelsOf(name), key) === undefined,
    );
    if (lacking.length > 0)
      yield finding(
        "node-without-label",
        `The label ${key} is missing on ${listNames(lacking)}, where that key matches nothing.`,
        `Check the key's spelling, or run kubectl label node ${lacking[0]} ${key}=VALUE.`,
      );
  }
  if (frontends.some(({ kind, route }) => kind === "ClusterIP" && route.choice.rule === "local"))
    yield finding(
      "keys-overridden",
      "internalTrafficPolicy is Local, which overrides the topology keys at the ClusterIP.",
      "Set it to Cluster, so that the keys decide.",
    );
}

function* localPolicy({ frontends, proxy, context }: FindingInputs): Iterable<ServiceFinding> {
  for (const { kind, route, insideRoute, family } of frontends) {
    if (route.choice.backends.length > 0 || route.choice.otherwise !== "drop") continue;
    if (kind === "ClusterIP")
      yield finding(
        "no-local-endpoint",
        `internalTrafficPolicy is Local and ${context.node.name} has no endpoint, so its pods' connections hang.`,
        `Run a pod on every node, or use ${KEYS_ANNOTATION}: "kubernetes.io/hostname, *" to fall back.`,
      );
    else if (insideRoute && !proxy.detectsPodsIn.includes(family))
      yield finding(
        "pods-not-detected",
        "The proxy cannot tell pods from outside clients, so externalTrafficPolicy Local drops their connections too.",
        "Give the proxy the pods' subnets, with clusterCIDR or --cluster-cidr.",
      );
  }
}

function* removedField({ snapshot: { service } }: FindingInputs): Iterable<ServiceFinding> {
  const texts = [JSON.stringify(service.spec ?? {}), service.metadata.annotations?.[LAST_APPLIED] ?? ""];
  const keys = /"topologyKeys":\s*\[([^\]]+)\]/.exec(texts.join())?.[1]?.replaceAll('"', "").replaceAll(",", ", ");
  if (keys)
    yield finding(
      "topology-keys-field",
      "The Service's manifest has spec.topologyKeys, which Kubernetes removed in 1.22 and does not store.",
      `Remove it. Under kubemoor proxy, the annotation ${KEYS_ANNOTATION}: "${keys}" does the same.`,
    );
}

function* omissions({ skipped, snapshot }: FindingInputs): Iterable<ServiceFinding> {
  for (const reason of skipped)
    yield finding(
      "skipped",
      `Part of the Service is skipped: ${reason}.`,
      "Correct or remove the address, port or range that is named.",
    );
  if (snapshot.forbidden.length > 0)
    yield finding(
      "not-readable",
      `These credentials may not read ${snapshot.forbidden
        .map(({ description }) => description)
        .sort()
        .join(", ")}, so this explanation may be incomplete.`,
      "Give --kubeconfig with credentials that may read them.",
    );
}
