import { groupBy } from "../../base/collections.js";
import { paint } from "../../base/colour.js";
import { describeDrain, type DrainInForce } from "../../replicas/drains-in-force.js";
import { describeFinding, type Finding, type Report } from "../../replicas/report.js";
import { indent, renderTable } from "../output.js";

/** Two minor versions differ in dozens of gates; -o json has them all. */
const MAX_ROWS = 12;
const COLOURS = { agrees: "green", differs: "red", unknown: "yellow" } as const;

export function renderReport({ replicas, findings, topics }: Report): string {
  const names = replicas.map(({ name }) => name);
  const differences = groupBy(findings, ({ topic, consequence }) => topic + consequence).map((same) =>
    renderFindings(same, names),
  );
  const sideBySide = renderTable([
    ["", ...names, ""],
    ["address", ...replicas.map(({ address }) => address), ""],
    ...topics.map(({ topic, state }) => [
      topic,
      ...replicas.map(({ facts }) => facts[topic] ?? "-"),
      paint(COLOURS[state], state),
    ]),
  ]);
  const causes = topics.flatMap(({ topic, unknown }) => unknown.map((why) => ({ topic, why })));
  const unknown = groupBy(causes, ({ why }) => why).map(
    (same) => `${paint("yellow", "Unknown:")} ${same.map(({ topic }) => topic).join(", ")} (${same[0].why})\n`,
  );
  const conclusion =
    findings.length > 0
      ? `${findings.length} ${findings.length > 1 ? "findings" : "finding"}.\n`
      : causes.length > 0
        ? "The replicas agree on every topic that could be read.\n"
        : replicas.length > 1
          ? `The ${replicas.length} replicas agree.\n`
          : "There is one replica, and nothing is wrong with it.\n";
  return [...differences, sideBySide, unknown.join(""), conclusion].filter(Boolean).join("\n");
}

export function renderDrains(drains: readonly DrainInForce[]): string {
  return drains.map((drain, index) => `${index === 0 ? "\n" : ""}${describeDrain(drain)}.\n`).join("");
}

function renderFindings(same: readonly [Finding, ...Finding[]], names: readonly string[]): string {
  const { topic, consequence, remedy } = same[0];
  const shown = same.slice(0, MAX_ROWS);
  const isByReplica = shown.every(
    ({ values }) => Object.keys(values).length > 1 && Object.keys(values).every((name) => names.includes(name)),
  );
  const body = isByReplica
    ? renderTable([
        ["", ...names],
        ...shown.map(({ subject, values }) => [subject, ...names.map((name) => values[name] ?? "-")]),
      ])
    : shown.map((finding) => `${describeFinding(finding)}\n`).join("");
  const more =
    same.length > shown.length ? `and ${same.length - shown.length} more findings, which -o json lists\n` : "";
  return `${paint("red", `Differs: ${topic}`)}\n${indent(`${body}${more}${consequence}\nRemedy: ${remedy}\n`)}`;
}
