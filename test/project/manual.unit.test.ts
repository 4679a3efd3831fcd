// Holds the manual, the alert rules and the chart to what the program really has.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { drawChart } from "../../bench/chart.js";
import { VERSION } from "../../src/base/version.js";
import { exportedMetrics, help } from "../support/interface.js";

const read = (path: string) => readFileSync(path, "utf8");
const all = (text: string, pattern: RegExp) => Array.from(text.matchAll(pattern), (match) => match[1]!);
const REFERENCE = read("docs/reference.md");

test("the reference has every command, and each command's page has its flags", () => {
  const pages = new Map(
    Array.from(REFERENCE.matchAll(/^\| `([a-z-]+)` .*\]\((\S+)\)/gm), ([, command, page]) => [command!, page!]),
  );
  expect([...pages.keys(), "help"]).toEqual(all(help().split("Commands:")[1]!, /^ {2}([a-z-]+)/gm));
  for (const [command, page] of pages) {
    const flags = all(help(command), /^ {2}(?:-\w, )?(--(?!no-|help)[a-z-]+)/gm);
    const known = all(read(`docs/${page}`) + REFERENCE, /(--[a-z-]+)/g);
    expect(
      flags.filter((flag) => !known.includes(flag)),
      command,
    ).toEqual([]);
  }
});

test("the reference has exactly the metrics that are exported, and the alerts use no others", async () => {
  const exported = await exportedMetrics();
  expect(new Set(all(REFERENCE, /`((?:kube\w+|process|rest)_\w+)`/g))).toEqual(exported);
  const expressions = parse(read("deploy/alerts.yaml")).groups.flatMap(({ rules }: { rules: { expr: string }[] }) =>
    rules.map(({ expr }) => expr),
  );
  const used = all(expressions.join(" ").replace(/\{.*?\}/g, ""), /(\w+_\w+)/g);
  expect(used.length).toBeGreaterThan(10);
  expect(used.filter((name) => !exported.has(name))).toEqual([]);
});

test("each message in the troubleshooting page is one that the program has", () => {
  const program = readdirSync("src", { recursive: true, encoding: "utf8" })
    .filter((file) => file.endsWith(".ts"))
    .map((file) => read(`src/${file}`))
    .join()
    .replace("no ${daemon} answers at", "no balancer answers at");
  const messages = all(read("docs/troubleshooting.md"), /^\| `([^`]+)` +\|/gm);
  expect(messages.length).toBeGreaterThan(10);
  expect(messages.filter((message) => !program.includes(message))).toEqual([]);
});

test("every alert has a row in the troubleshooting page", () => {
  expect(all(read("docs/troubleshooting.md"), /^\| (Kubemoor\w+) /gm)).toEqual(
    all(read("deploy/alerts.yaml"), /alert: (\w+)/g),
  );
});

test("every link leads to a file and a heading that exist", () => {
  const broken = ["README.md", "CONTRIBUTING.md", ...readdirSync("docs").map((name) => `docs/${name}`)].flatMap(
    (page) =>
      all(read(page), /\]\((?!http)([^)\s]+)\)/g).filter((link) => {
        const [file, anchor] = link.split("#");
        const path = file ? join(dirname(page), file) : page;
        const anchors = () =>
          all(read(path), /^#+ (.*)/gm).map((title) =>
            title
              .toLowerCase()
              .replace(/[^\w -]/g, "")
              .replaceAll(" ", "-"),
          );
        return !existsSync(path) || (anchor !== undefined && !anchors().includes(anchor));
      }),
  );
  expect(broken).toEqual([]);
});

test("the manual names the files of this version", () => {
  const pages = ["README.md", ...readdirSync("docs").map((name) => `docs/${name}`)].map(read).join();
  expect(new Set(all(pages, /kubemoor[-_:](\d+\.\d+\.\d+)/g))).toEqual(new Set([VERSION]));
});

test("the chart shows the benchmark's figures", () => {
  expect(read("docs/failover.svg")).toBe(drawChart(read("docs/performance.md")));
});
