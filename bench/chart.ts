// Draws the README's chart from the table of gaps in writes, as docs/performance.md records it: `npm run chart`.
import { readFileSync, writeFileSync } from "node:fs";
import { CASES } from "./failover/cases.js";

/** There is one for each contender's column. */
const COLOURS = ["#0b7285", "#3bc9db", "#f08c00", "#495057", "#868e96", "#ced4da"];
/** A longer bar is clipped here, and its label gives the figure. */
const MAX_SECONDS = 12;
const LEFT = 160;
const TOP = 74;
const PER_SECOND = 44;
const BAR = 13;
const GROUP_HEIGHT = COLOURS.length * BAR + 14;
const LEGEND_COLUMNS = 3;

const text = (x: number, y: number, content: string, more: string = ""): string =>
  `<text x="${x}" y="${y}"${more}>${content}</text>`;
const box = (x: number, y: number, width: number, contender: number): string =>
  `<rect x="${x}" y="${y}" width="${Math.round(width)}" height="${BAR - 2}" fill="${COLOURS[contender]}"/>`;

export function drawChart(performance: string): string {
  const table = /^\| Case +\| kubemoor .*?(?=\n\n)/ms.exec(performance)?.[0] ?? "";
  const [heading = [], , ...rows] = table.split("\n").map((line) =>
    line
      .split("|")
      .slice(1, 2 + COLOURS.length)
      .map((cell) => cell.trim().replaceAll("`", "")),
  );
  const groups = rows.flatMap(([name, ...cells]) => {
    const label = CASES.find((each) => each.name === name)?.chartLabel;
    return label ? [{ label, cells }] : [];
  });
  const width = LEFT + MAX_SECONDS * PER_SECOND + 60;
  const height = TOP + groups.length * GROUP_HEIGHT;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="sans-serif" font-size="12" fill="#212529">`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    text(LEFT, 18, "Seconds in which client-go cannot write when its apiserver fails", ' font-weight="bold"'),
    ...heading.slice(1).flatMap(drawKey),
    ...groups.flatMap(({ label, cells }, group) => drawGroup(label, cells, TOP + group * GROUP_HEIGHT)),
    "</svg>\n",
  ].join("\n");
}

function drawKey(name: string, contender: number): string[] {
  const x = LEFT + 170 * (contender % LEGEND_COLUMNS);
  const y = 32 + 18 * Math.floor(contender / LEGEND_COLUMNS);
  return [box(x, y, BAR, contender), text(x + 18, y + 10, name)];
}

function drawGroup(label: string, cells: readonly string[], top: number): string[] {
  const bars = cells.flatMap((cell, contender) => {
    const figure = cell.split(" (")[0] ?? "";
    const width = Math.min(MAX_SECONDS, Number(figure.replace("over ", "")) || 0) * PER_SECOND;
    const y = top + contender * BAR;
    return [box(LEFT, y, width, contender), text(Math.round(LEFT + width + 5), y + 10, figure)];
  });
  return [text(LEFT - 8, top + (COLOURS.length * BAR) / 2 + 3, label, ' text-anchor="end"'), ...bars];
}

if (process.argv[1]?.endsWith("chart.ts"))
  writeFileSync("docs/failover.svg", drawChart(readFileSync("docs/performance.md", "utf8")));
