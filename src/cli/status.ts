import { once } from "node:events";
import { get, type IncomingMessage } from "node:http";
import type { Command } from "commander";
import * as z from "zod";
import { readBody } from "../api/channel.js";
import type { BalancerStatus, ReplicaStatus } from "../balancer/status.js";
import { type Endpoint, formatEndpoint } from "../base/address.js";
import { SECOND } from "../base/clock.js";
import { formatAge } from "../base/duration.js";
import { codeOf, ConfigError, messageOf } from "../base/errors.js";
import { isOut } from "../uplink/choice.js";
import { BALANCER_CONFIG_KIND, BALANCER_SETTINGS } from "./balancer-settings.js";
import { type Format, outputOption, paint, renderData, renderTable } from "./output.js";
import { addFlags, readSettings } from "./settings.js";

/** The balancer answers from memory, so one that takes longer is stuck. */
const STATUS_TIMEOUT_MS = 3 * SECOND;
const MAX_STATUS_BYTES = 1024 * 1024;

const EXAMPLES = `
Examples:
  kubemoor status
  kubemoor status -o json | jq '.balancer.replicas[] | select(.state != "healthy")'

It exits with 0 while some replica is healthy, and with 1 if none is, if the ClusterIP's rule cannot be written,
or if the balancer does not answer.`;

export function addStatusCommand(program: Command): void {
  const command = program.command("status").description("show what this node's balancer sees, and why");
  addFlags(command, BALANCER_SETTINGS, ["adminListen"]);
  command.addOption(outputOption()).addHelpText("after", EXAMPLES);

  command.action(async (flags: { output?: Format }) => {
    const { adminListen } = (await readSettings(BALANCER_SETTINGS, BALANCER_CONFIG_KIND, flags)).values;
    if (!adminListen) throw new ConfigError("the admin port is off, and status is read from it; set --admin-listen");
    const balancer = await fetchStatus(adminListen);
    process.stdout.write(flags.output ? renderData({ balancer }, flags.output) : renderBalancer(balancer, Date.now()));
    process.exitCode = balancer.ready && balancer.serviceIp?.state !== "failed" ? 0 : 1;
  });
}

export async function fetchStatus(admin: Endpoint): Promise<BalancerStatus> {
  const signal = AbortSignal.timeout(STATUS_TIMEOUT_MS);
  try {
    const [response] = (await once(get({ ...admin, path: "/status", agent: false, signal }), "response")) as [
      IncomingMessage,
    ];
    const status: unknown = JSON.parse(await readBody(response, MAX_STATUS_BYTES));
    z.object({ ready: z.boolean(), replicas: z.array(z.unknown()) }).parse(status);
    return status as BalancerStatus;
  } catch (error) {
    const where = formatEndpoint(admin);
    if (signal.aborted)
      throw new Error(
        `the balancer at ${where} gave no answer in ${STATUS_TIMEOUT_MS / SECOND} s: it may be stopped or stuck`,
      );
    const cause =
      codeOf(error) === "ECONNREFUSED"
        ? "nothing listens there"
        : codeOf(error)
          ? messageOf(error)
          : "another program has that port";
    throw new Error(`no balancer answers at ${where} (${cause}); start one, or give its --admin-listen or --config`);
  }
}

function renderBalancer(status: BalancerStatus, now: number): string {
  const age = (time: string): string => formatAge(now - Date.parse(time));
  const healthy = status.replicas.filter(({ state }) => state === "healthy").length;
  const { open, limit } = status.connections;
  const heading =
    `Balancer ${status.version} on ${status.listen.join(" and ")}, up ${age(status.startedAt)}: ` +
    `${healthy} of ${status.replicas.length} replicas healthy, ${open} of ${limit} connections open\n`;

  const rows = status.replicas.map((replica) => [
    `${replica.inUse ? "*" : " "} ${replica.name}`,
    replica.address,
    paint(colourOf(replica), replica.state),
    age(replica.since),
    replica.learnedFrom.join(",") + (replica.local ? " (local)" : "") + (replica.fallback ? " (fallback)" : ""),
    replica.latencyMs === null || isOut(replica.state) ? "-" : `${replica.latencyMs}ms`,
    String(replica.connections),
    replica.reason,
  ]);
  const table = renderTable([
    ["  NAME", "ADDRESS", "STATE", "SINCE", "LEARNED FROM", "LATENCY", "CONNS", "REASON"],
    ...rows,
  ]);
  const { serviceIp } = status;
  const rule = serviceIp && `ClusterIP ${serviceIp.address ?? "(auto)"} is ${serviceIp.state}: ${serviceIp.reason}\n`;
  const problems = status.problems
    .filter(({ topic }) => topic !== "ClusterIP")
    .map(({ message }) => `${paint("yellow", "Warning:")} ${message}\n`)
    .join("");
  return [heading, rows.length > 0 && `${table}\n* gets new connections\n`, rule, problems].filter(Boolean).join("\n");
}

function colourOf({ state }: ReplicaStatus): "green" | "yellow" | "red" {
  if (state === "healthy") return "green";
  return isOut(state) ? "red" : "yellow";
}
