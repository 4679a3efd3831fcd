import type { Family } from "../../base/subnet.js";
import { withNftables } from "../../kernel/nftables/client.js";
import { transactionsFor } from "../../kernel/nftables/ruleset/commands.js";
import { DesiredRuleset } from "../../kernel/nftables/ruleset/desired-ruleset.js";
import type { NftObject } from "../../kernel/nftables/ruleset/objects.js";
import { frontendsOf } from "../routing/frontends.js";
import { readNode } from "../watch/node.js";
import { readService } from "../watch/service.js";
import { readSlice, type Slice } from "../watch/slice.js";
import { baseObjects } from "./base-chains.js";
import { frontendObjects } from "./frontend-objects.js";

/** Its own name keeps the dry run from depending on what a running proxy has written. */
const DRY_RUN_TABLE = "ip kubemoor_dry_run";

/** Has the kernel check a small table with every kind of rule, and apply none of it. It rejects if the kernel would. */
export async function dryRunRules(): Promise<void> {
  const desired = new DesiredRuleset();
  desired.replace([], sampleObjects(4));
  await withNftables((client) => client.dryRun(DRY_RUN_TABLE, transactionsFor(desired.takeChanges()).flat()));
}

/** Returns objects that use every kind of statement, set and element that the proxy writes. */
export function sampleObjects(family: Family): NftObject[] {
  const ip = (last: number): string => (family === 4 ? `192.0.2.${last}` : `2001:db8::${last}`);
  const subnets = [`${ip(0).replace(/::0$/, "::")}/${family === 4 ? 25 : 61}`];
  const metadata = { name: "dry-run" };
  const ports = (nodePort?: number): { name: string; protocol: string; port: number; nodePort?: number }[] =>
    ["TCP", "UDP", "SCTP"].map((protocol) => ({ name: protocol, protocol, port: 80, nodePort }));
  const endpoints = [{ addresses: [ip(8)], nodeName: metadata.name }, { addresses: [ip(9)] }];
  const many = Array.from({ length: 40 }, (_, index) => ({ addresses: [ip(20 + index)] }));
  const slicesOf = (variant: string): Slice[] => {
    const listed = { "no endpoints": [], large: many }[variant] ?? endpoints;
    return [readSlice({ metadata, addressType: `IPv${family}`, ports: ports(), endpoints: listed })];
  };
  const context = { node: readNode({ metadata }), labelsOf: () => undefined };
  const frontends = ["None", "ClientIP", "no endpoints", "large"].flatMap((variant, index) => {
    const spec = {
      type: "LoadBalancer",
      clusterIP: ip(1 + index),
      ports: ports(30080 + index),
      sessionAffinity: variant,
      externalTrafficPolicy: "Local",
      loadBalancerSourceRanges: subnets,
    };
    const service = readService({
      metadata: { name: variant },
      spec,
      status: { loadBalancer: { ingress: [{ ip: ip(201 + index) }] } },
    });
    return frontendsOf(service, slicesOf(variant), context);
  });
  const inputs = {
    pods: { subnets },
    masqueradeAll: false,
    masqueradeBit: 14,
    nodePortSubnets: subnets,
    serviceSubnets: subnets,
    dropUnallocated: true,
    apiservers: [{ host: ip(250), port: 6443 }],
    precedence: "leased" as const,
  };
  return [...baseObjects(family, inputs), ...frontends.flatMap(frontendObjects)];
}
