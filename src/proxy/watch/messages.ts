// The protobuf fields that routing needs. A field that service.ts, slice.ts or node.ts starts to read must be added here.
import {
  flag,
  integer,
  type Message,
  nested,
  OBJECT_REFERENCE,
  one,
  pointerToText,
  repeated,
  text,
  textByKey,
  time,
} from "../../api/protobuf/fields.js";
import { PROXY_NAME_LABEL } from "./service.js";
import { SERVICE_NAME_LABEL, TRIGGER_TIME } from "./slice.js";
import { isTopologyAnnotation } from "./topology.js";

const withMetadata = (fields: Message): Message => ({ 1: one("metadata", nested({ ...OBJECT_REFERENCE, ...fields })) });

const SERVICE_PORT: Message = {
  1: one("name", text),
  2: one("protocol", text),
  3: one("port", integer),
  5: one("nodePort", integer),
};
const SERVICE_SPEC: Message = {
  1: repeated("ports", nested(SERVICE_PORT)),
  3: one("clusterIP", text),
  4: one("type", text),
  5: repeated("externalIPs", pointerToText),
  7: one("sessionAffinity", text),
  9: repeated("loadBalancerSourceRanges", pointerToText),
  11: one("externalTrafficPolicy", text),
  12: one("healthCheckNodePort", integer),
  14: one("sessionAffinityConfig", nested({ 1: one("clientIP", nested({ 1: one("timeoutSeconds", integer) })) })),
  18: repeated("clusterIPs", pointerToText),
  22: one("internalTrafficPolicy", pointerToText),
};
const INGRESS: Message = { 1: one("ip", text), 3: one("ipMode", pointerToText) };

export const SERVICE: Message = {
  ...withMetadata({
    8: one("creationTimestamp", time),
    11: textByKey("labels", (key) => key === PROXY_NAME_LABEL),
    12: textByKey("annotations", isTopologyAnnotation),
  }),
  2: one("spec", nested(SERVICE_SPEC)),
  3: one("status", nested({ 1: one("loadBalancer", nested({ 1: repeated("ingress", nested(INGRESS)) })) })),
};

const NAMED = nested({ 1: one("name", pointerToText) });
const ENDPOINT: Message = {
  1: repeated("addresses", pointerToText),
  2: one("conditions", nested({ 1: one("ready", flag), 2: one("serving", flag), 3: one("terminating", flag) })),
  6: one("nodeName", pointerToText),
  7: one("zone", pointerToText),
  8: one("hints", nested({ 1: repeated("forZones", NAMED), 2: repeated("forNodes", NAMED) })),
};
const SLICE_PORT: Message = {
  1: one("name", pointerToText),
  2: one("protocol", pointerToText),
  3: one("port", integer),
};

export const SLICE: Message = {
  ...withMetadata({
    11: textByKey("labels", (key) => key === SERVICE_NAME_LABEL),
    12: textByKey("annotations", (key) => key === TRIGGER_TIME),
  }),
  2: repeated("endpoints", nested(ENDPOINT)),
  3: repeated("ports", nested(SLICE_PORT)),
  4: one("addressType", text),
};

export const NODE_METADATA: Message = withMetadata({ 9: one("deletionTimestamp", time), 11: textByKey("labels") });

export const NODE: Message = {
  ...NODE_METADATA,
  2: one(
    "spec",
    nested({ 5: repeated("taints", nested({ 1: one("key", text) })), 7: repeated("podCIDRs", pointerToText) }),
  ),
  3: one(
    "status",
    nested({ 5: repeated("addresses", nested({ 1: one("type", text), 2: one("address", pointerToText) })) }),
  ),
};
