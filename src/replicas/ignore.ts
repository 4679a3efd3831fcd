// An ignore pattern is a topic, or `topic/subject` in which * stands for anything.
import { splitList } from "../base/address.js";
import { ConfigError } from "../base/errors.js";
import { fitsPattern } from "../base/text.js";
import { type Finding, TOPICS } from "./report.js";

/** Reads the values of --ignore. A subject may hold spaces and commas, so only a list of bare topics is split. */
export function parseIgnorePatterns(texts: readonly string[]): string[] {
  const patterns = texts.flatMap((text) => (text.includes("/") ? [text] : splitList(text)));
  const invalid = patterns.find((pattern) => !TOPICS.some((topic) => topic === pattern.split("/")[0]));
  if (invalid) throw new ConfigError(`--ignore ${invalid}: a pattern must start with one of ${TOPICS.join(", ")}`);
  return patterns;
}

export function isIgnored(
  { topic, subject }: Pick<Finding, "topic" | "subject">,
  patterns: readonly string[],
): boolean {
  return patterns.some((pattern) => pattern === topic || fitsPattern(`${topic}/${subject}`, pattern));
}
