import { stripVTControlCharacters } from "node:util";
import { Option } from "commander";
import { toYaml } from "../base/yaml/write.js";

export type Format = "json" | "yaml";

export function outputOption(): Option {
  return new Option("-o, --output <format>", "print data instead of text").choices(["json", "yaml"]);
}

export function renderData(data: unknown, format: Format): string {
  return format === "json" ? `${JSON.stringify(data, null, 2)}\n` : toYaml(data);
}

export function warn(warning: string): void {
  console.error(`warning: ${warning}`);
}

/** Aligns the columns, as kubectl does. */
export function renderTable(rows: readonly (readonly string[])[]): string {
  const widthOf = (cell: string): number => stripVTControlCharacters(cell).length;
  const widths: number[] = [];
  for (const row of rows)
    row.forEach((cell, column) => (widths[column] = Math.max(widths[column] ?? 0, widthOf(cell))));
  const pad = (cell: string, column: number): string => cell + " ".repeat((widths[column] ?? 0) - widthOf(cell));
  return rows.map((row) => `${row.map(pad).join("   ").trimEnd()}\n`).join("");
}

export function indent(text: string): string {
  return text.replace(/^(?=.)/gm, "  ");
}

/** Says on stderr what a command is waiting for, whenever that changes. */
export class Waiting {
  private said = "";

  because(reason: string): void {
    if (reason !== this.said) console.error(`waiting: ${reason}`);
    this.said = reason;
  }
}

/** Warnings go to stderr, and on a terminal so does what the command is waiting for. */
export function showProgress(): { warn(warning: string): void; waiting(reason: string): void } {
  const waiting = new Waiting();
  return { warn, waiting: (reason) => void (process.stderr.isTTY && waiting.because(reason)) };
}
