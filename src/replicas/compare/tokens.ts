// Proof by behaviour. The published keys do not say which one a replica signs with, nor under which issuer.
import type { Member } from "../observe/members.js";
import type { Checked, Finding, Reading } from "../report.js";
import { unknownsOf } from "./compare.js";

const MINT = "/api/v1/namespaces/default/serviceaccounts/default/token";
/** No apiserver takes a token for this audience as a login. */
const AUDIENCES = ["kubemoor.io/probe"];
/** The least that the API allows. */
const LIFE_SECONDS = 600;

/** Neither request stores anything. */
export async function checkTokens(members: readonly Member[]): Promise<Checked> {
  const results = await Promise.all(members.map((minter) => tryTokenOf(minter, members)));
  return {
    topic: "tokens",
    findings: results.flatMap(({ findings }) => findings),
    unknown: [...new Set(results.flatMap(({ unknown }) => unknown))],
  };
}

async function tryTokenOf({ line, name }: Member, members: readonly Member[]): Promise<Omit<Checked, "topic">> {
  const post = { spec: { audiences: AUDIENCES, expirationSeconds: LIFE_SECONDS } };
  const minted = await line.read(
    MINT,
    "create serviceaccounts/token in default",
    ({ body }) => /"token":\s*"([^"]+)"/.exec(body)?.[1],
    { post },
  );
  if (!minted.value) return { findings: [], unknown: [`${name}: ${minted.unknown}`] };

  const review = async (member: Member): Promise<Reading<boolean> & { name: string }> => {
    const answer = await member.line.read(
      "/apis/authentication.k8s.io/v1/tokenreviews",
      "create tokenreviews",
      // Not JSON.parse, whose error would quote the answer, and with it the token.
      ({ body }) => /"authenticated":\s*true/.test(body),
      { post: { spec: { token: minted.value, audiences: AUDIENCES } } },
    );
    return { name: member.name, ...answer };
  };
  const reviews = await Promise.all(members.map(review));
  const refusing = reviews.filter(({ value }) => value === false).map((each) => each.name);
  const finding: Finding = {
    topic: "tokens",
    subject: `a token from ${name}`,
    values: Object.fromEntries(
      reviews.flatMap((each) => (each.unknown ? [] : [[each.name, each.value ? "accepted" : "rejected"]])),
    ),
    replicas: refusing.length * 2 > members.length ? [name] : refusing,
    consequence: "A pod with such a token gets 401 whenever it reaches a replica that rejects it.",
    remedy:
      "Give all the same --service-account-signing-key-file, --service-account-key-file and --service-account-issuer.",
  };
  return { findings: refusing.length > 0 ? [finding] : [], unknown: unknownsOf(reviews) };
}
