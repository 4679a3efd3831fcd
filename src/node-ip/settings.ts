import { splitList } from "../base/address.js";
import { canonicalSubnet, type Family, storedIp, subnetOfOne } from "../base/subnet.js";
import { HOUR } from "../base/time/clock.js";
import * as kinds from "../config/kinds.js";
import type { SettingKind, SettingsTable } from "../config/settings.js";
import { type Access, ACCESS_SETTINGS, NODE_NAME_SETTING, STATE_DIR_SETTING } from "../kube/settings.js";
import type { FilterList } from "./choose/candidates.js";
import type { AddressSelector } from "./choose/choose.js";

export const NODE_IP_CONFIG_KIND = "NodeIPConfiguration";

export interface NodeIpSettings extends Access, AddressSelector {
  readonly settle: number;
  readonly envFile: string | undefined;
  readonly stateDir: string;
  readonly nodeName: string;
}

/** Reads a list in which ! marks what is excluded. */
const filter = (placeholder: string, read: (text: string) => string): SettingKind<FilterList> => ({
  placeholder,
  isList: true,
  parse(texts) {
    const items = texts.flatMap(splitList);
    return {
      wanted: items.filter((item) => !item.startsWith("!")).map(read),
      excluded: items.filter((item) => item.startsWith("!")).map((item) => read(item.slice(1))),
    };
  },
  show: ({ wanted, excluded }) => [...wanted, ...excluded.map((item) => `!${item}`)],
});

function readSubnet(text: string): string {
  const ip = storedIp(text);
  return (ip ? subnetOfOne(ip) : canonicalSubnet(text)) ?? kinds.refuse(`"${text}" is neither a subnet nor an address`);
}

function readLinkPattern(text: string): string {
  return /^[\w.*-]{1,16}$/.test(text)
    ? text
    : kinds.refuse(`"${text}" is not a link's name, or a pattern such as eth*`);
}

const families: SettingKind<readonly Family[]> = {
  placeholder: "ipv4,ipv6",
  isList: true,
  parse(texts) {
    const read = (text: string): Family =>
      /^(ip)?v?[46]$/i.test(text)
        ? (Number(text.at(-1)) as Family)
        : kinds.refuse(`"${text}" is neither ipv4 nor ipv6`);
    return [...new Set(texts.flatMap(splitList).map(read))];
  },
  show: (all) => all.map((family) => `ipv${family}`),
};

export const NODE_IP_SETTINGS: SettingsTable<NodeIpSettings> = {
  server: {
    ...ACCESS_SETTINGS.server,
    help: "choose on the link that reaches these apiservers, instead of the default route's link",
  },
  subnet: {
    kind: filter("subnet", readSubnet),
    default: "",
    help: "choose within these subnets; ! before one excludes it",
  },
  interface: {
    kind: filter("name", readLinkPattern),
    default: "",
    help: "choose on these links; ! before one excludes it",
  },
  family: { kind: families, default: "", help: "one family, or both in order for a dual-stack pair" },
  vpn: { kind: kinds.onOrOff, default: "false", help: "choose a VPN's address" },
  slaac: { kind: kinds.onOrOff, default: "true", help: "whether an address made by SLAAC will do" },
  settle: {
    kind: kinds.duration(0, HOUR),
    default: "10s",
    help: "with --wait, how long to wait for a better address",
  },
  envFile: {
    kind: kinds.optionalPath("file"),
    default: "",
    // Node.js looks for its own --env-file among a script's arguments too, before any of our code runs.
    alsoFromFlag: "toEnvFile",
    help: "set KUBELET_NODE_IP in this file; write the flag as --to-env-file, since Node.js exits if an --env-file is missing",
  },
  stateDir: { ...STATE_DIR_SETTING, help: "the folder of node-ip.json, in which the choice is saved" },
  nodeName: NODE_NAME_SETTING,
  kubeconfig: { ...ACCESS_SETTINGS.kubeconfig, help: "with --publish, the kubelet's kubeconfig" },
  context: ACCESS_SETTINGS.context,
  balancerAdminListen: ACCESS_SETTINGS.balancerAdminListen,
};
