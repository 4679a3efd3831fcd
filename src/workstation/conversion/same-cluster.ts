// Finds the other contexts that lead to one cluster. Their entries have the same CA and TLS name, and one of its addresses.
import { type Endpoint, formatEndpoint } from "../../base/address.js";
import { ConfigError } from "../../base/errors.js";
import { type ClusterEntry, contextFrom, NAME_IN_EVERY_CERTIFICATE } from "../../kubeconfig/load.js";
import { contentOf } from "../../kubeconfig/material.js";
import type { KubeconfigFiles } from "../files/kubeconfig-files.js";
import { conversionOf } from "./cluster-entry.js";

export interface SiblingContext {
  readonly name: string;
  /** The balancer's id is undefined unless the context is converted. */
  readonly balancerId: string | undefined;
}

export async function findSameCluster(
  files: KubeconfigFiles,
  contextName: string,
  seeds: readonly Endpoint[],
): Promise<SiblingContext[]> {
  const own = files.select(contextName).cluster;
  const trust = await trustOf(own);
  const addresses = seeds.map(formatEndpoint);
  const users = files.all("user");
  const siblings: SiblingContext[] = [];
  for (const { name, fields } of files.all("cluster").values()) {
    // Reading every entry of a large file would take seconds, and most name other hosts.
    const text = JSON.stringify([fields.server, fields.extensions]).toLowerCase();
    if (name === own.name || !seeds.some(({ host }) => text.includes(host))) continue;
    try {
      const cluster = files.find("cluster", name);
      if (!cluster || (await trustOf(cluster)) !== trust) continue;
      const conversion = conversionOf(cluster);
      const servers = conversion?.seeds ?? [contextFrom({ cluster }).server];
      if (!servers.some((each) => addresses.includes(formatEndpoint(each)))) continue;
      const contexts = files.contextsOf("cluster", name).filter((each) => users.has(String(each.fields.user)));
      siblings.push(...contexts.map((each) => ({ name: each.name, balancerId: conversion?.id })));
    } catch (error) {
      // An entry that no client can use is not this cluster's.
      if (!(error instanceof ConfigError)) throw error;
    }
  }
  return siblings;
}

async function trustOf(cluster: ClusterEntry): Promise<string> {
  const { ca, tlsServerName = NAME_IN_EVERY_CERTIFICATE, proxyUrl, unsupported } = contextFrom({ cluster });
  return JSON.stringify([(await contentOf(ca))?.trim(), tlsServerName, proxyUrl, unsupported]);
}
