import type { TokenTrial } from "../observe/tokens.js";
import type { Finding, TopicResult } from "../report.js";
import { unknownsOf } from "./compare.js";

export function checkTokens(trials: readonly TokenTrial[]): TopicResult {
  const unknown = [...unknownsOf(trials), ...trials.flatMap(({ value = [] }) => unknownsOf(value))];
  return { topic: "tokens", findings: trials.flatMap(findingsOf), unknown: [...new Set(unknown)] };
}

function findingsOf({ name, value: reviews = [] }: TokenTrial): Finding[] {
  const refusing = reviews.filter(({ value }) => value === false).map((each) => each.name);
  if (refusing.length === 0) return [];
  return [
    {
      topic: "tokens",
      subject: `a token from ${name}`,
      values: Object.fromEntries(
        reviews.flatMap((each) => (each.unknown ? [] : [[each.name, each.value ? "accepted" : "rejected"]])),
      ),
      replicas: refusing.length * 2 > reviews.length ? [name] : refusing,
      consequence: "A pod with such a token gets 401 whenever it reaches a replica that rejects it.",
      remedy:
        "Give every replica the same --service-account-signing-key-file, --service-account-key-file and --service-account-issuer.",
    },
  ];
}
