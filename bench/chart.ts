// Draws the README's chart from the failover benchmark's table, as docs/performance.md records it: `npm run chart`.
import { readFileSync, writeFileSync } from "node:fs";

const COLOURS = ["#0b7285", "#f08c00", "#868e96", "#ced4da"];
/** A longer bar is clipped here, and its label gives the figure. */
const MAX_SECONDS = 12;
const [LEFT, PER_SECOND, BAR, GAP, TOP] = [80, 48, 13, 14, 56];

export function drawChart(performance: string): string {
  const table = /^\| Fault .*?(?=\n\n)/ms.exec(performance)?.[0] ?? "";
  const [heading = [], , ...rows] = table.split("\n").map((line) =>
    line
      .split("|")
      .slice(1, 2 + COLOURS.length)
      .map((cell) => cell.trim()),
  );
  const text = (x: number, y: number, content: string, more: string = ""): string =>
    `<text x="${x}" y="${y}"${more}>${content}</text>`;
  const box = (x: number, y: number, width: number, peer: number): string =>
    `<rect x="${x}" y="${y}" width="${Math.round(width)}" height="${BAR - 2}" fill="${COLOURS[peer]}"/>`;

  const legend = heading
    .slice(1)
    .flatMap((name, peer) => [box(LEFT + 140 * peer, 32, BAR, peer), text(LEFT + 140 * peer + 18, 42, name)]);
  const groupHeight = COLOURS.length * BAR + GAP;
  const bars = rows.flatMap(([fault = "", ...cells], row) => [
    text(LEFT - 8, TOP + row * groupHeight + 2 * BAR + 3, fault, ' text-anchor="end"'),
    ...cells.flatMap((cell, peer) => {
      const label = cell.split(" (")[0] ?? "";
      const [y, width] = [
        TOP + row * groupHeight + peer * BAR,
        Math.min(MAX_SECONDS, Number(label.replace("over ", ""))) * PER_SECOND,
      ];
      return [box(LEFT, y, width, peer), text(Math.round(LEFT + width + 5), y + 10, label)];
    }),
  ]);
  const [width, height] = [LEFT + MAX_SECONDS * PER_SECOND + 60, TOP + rows.length * groupHeight];
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="sans-serif" font-size="12" fill="#212529">`,
    '<rect width="100%" height="100%" fill="#fff"/>',
    text(LEFT, 18, "Seconds that a client is without the API when its apiserver fails", ' font-weight="bold"'),
    ...legend,
    ...bars,
    "</svg>\n",
  ].join("\n");
}

if (process.argv[1]?.endsWith("chart.ts"))
  writeFileSync("docs/failover.svg", drawChart(readFileSync("docs/performance.md", "utf8")));
