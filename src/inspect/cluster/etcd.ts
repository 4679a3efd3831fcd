// Asks etcd about its members, through the JSON gateway of its client port, with the credentials of this node's apiserver.
import { once } from "node:events";
import { type IncomingMessage, request as requestPlainly } from "node:http";
import { request as requestSecurely } from "node:https";
import { type Reading, readingOf } from "../../api/reading.js";
import { isOnThisMachine } from "../../base/address.js";
import { addressesOf } from "../../base/dns.js";
import { readText } from "../../base/files.js";
import { readBody } from "../../base/read-body.js";
import { withTimeout } from "../../base/signals.js";
import { SECOND } from "../../base/time/clock.js";
import type { EtcdAccess } from "../node/node.js";

/** A healthy member answers in milliseconds, and an election takes one to two seconds. */
const ANSWER_TIMEOUT_MS = 3 * SECOND;
const MAX_BODY_BYTES = 1024 * 1024;

export interface EtcdMember {
  /** The id is a 64-bit number, in decimal. */
  readonly id: string;
  readonly name: string;
  readonly url: string | undefined;
  readonly isOnThisNode: boolean;
  readonly isVoter: boolean;
  readonly isLeader: boolean;
  readonly raftIndex: number;
  readonly isAnswering: boolean;
  /** `trouble` is undefined for a member that serves a read through the quorum. */
  readonly trouble: string | undefined;
}

interface ListedMember {
  readonly ID: string;
  readonly name?: string;
  readonly peerURLs?: readonly string[];
  readonly clientURLs?: readonly string[];
  readonly isLearner?: boolean;
}

export class EtcdClient {
  constructor(private readonly access: EtcdAccess) {}

  /** Returns no members unless one is on this node. */
  async members(otherHosts: readonly string[]): Promise<Reading<readonly EtcdMember[]>> {
    return (await this.localServer()) === undefined ? { value: [] } : this.allMembers(otherHosts);
  }

  /** `otherHosts` are asked if this node's member is down, as they have stacked ones. */
  async allMembers(otherHosts: readonly string[]): Promise<Reading<readonly EtcdMember[]>> {
    const local = await this.localServer();
    const beside = local ? otherHosts.map((host) => Object.assign(new URL(local), { hostname: inUrl(host) }).href) : [];
    const failures: string[] = [];
    for (const url of new Set([local ?? [], this.access.servers, beside].flat())) {
      const list = await readingOf(this.call<{ members: ListedMember[] }>(url, "/v3/cluster/member/list", {}));
      if (list.value) return { value: await Promise.all(list.value.members.map((each) => this.observe(each, local))) };
      failures.push(`${url}: ${list.unknown}`);
    }
    return { unknown: `etcd's members cannot be listed (${failures.join("; ")})` };
  }

  /** Resolves once `to` leads. */
  async moveLeader(from: EtcdMember, to: EtcdMember): Promise<void> {
    await this.call(from.url ?? "", "/v3/maintenance/transfer-leadership", { targetID: to.id });
  }

  private async localServer(): Promise<string | undefined> {
    const { servers } = this.access;
    const isLocal = await Promise.all(servers.map((url) => leadsHere([url])));
    return servers.find((_, index) => isLocal[index]);
  }

  private async observe(listed: ListedMember, local: string | undefined): Promise<EtcdMember> {
    const { ID: id, peerURLs = [], clientURLs = [], isLearner = false } = listed;
    const isOnThisNode = await leadsHere(peerURLs);
    const url = (isOnThisNode ? local : undefined) ?? clientURLs[0];
    const known = { id, name: listed.name ?? BigInt(id).toString(16), url, isOnThisNode, isVoter: !isLearner };
    if (url === undefined)
      return { ...known, isLeader: false, raftIndex: 0, isAnswering: false, trouble: "it has never started" };
    const [status, health] = await Promise.all([
      readingOf(this.call<{ leader?: string; raftIndex?: string }>(url, "/v3/maintenance/status", {})),
      readingOf(this.call(url, "/health")),
    ]);
    const trouble = status.unknown ?? health.unknown;
    const { leader, raftIndex = 0 } = (trouble === undefined && status.value) || {};
    return { ...known, isLeader: leader === id, raftIndex: Number(raftIndex), isAnswering: !status.unknown, trouble };
  }

  /** The files are read for each call, since the command under maintenance may have renewed them. */
  private async call<T>(url: string, path: string, post?: object): Promise<T> {
    const { caPath, certPath, keyPath } = this.access;
    const [ca, cert, key] = await Promise.all([caPath, certPath, keyPath].map(async (file) => file && readText(file)));
    const request = url.startsWith("https:") ? requestSecurely : requestPlainly;
    return withTimeout(ANSWER_TIMEOUT_MS, async (signal) => {
      const options = { method: post ? "POST" : "GET", ca, cert, key, agent: false, signal };
      const sent = request(new URL(path, url), options).end(post && JSON.stringify(post));
      const [response] = (await once(sent, "response")) as [IncomingMessage];
      const body = await readBody(response, MAX_BODY_BYTES);
      if (response.statusCode !== 200)
        throw new Error(`${path} answered ${response.statusCode}: ${body.trim().slice(0, 200)}`);
      return JSON.parse(body) as T;
    });
  }
}

async function leadsHere(urls: readonly string[]): Promise<boolean> {
  const hosts = urls.map((url) => new URL(url).hostname.replace(/^\[|\]$/g, ""));
  return (await Promise.all(hosts.map(addressesOf))).flat().some(isOnThisMachine);
}

function inUrl(host: string): string {
  return host.includes(":") ? `[${host}]` : host;
}
