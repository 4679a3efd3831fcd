// Has each replica review every replica's token, since the published keys do not say which one a replica signs with, nor under which issuer.
import type { Member } from "../observe/members.js";
import type { Reading } from "../observe/reading.js";
import type { Finding, TopicResult } from "../report.js";
import { unknownsOf } from "./compare.js";

const TOKEN_REQUEST = "/api/v1/namespaces/default/serviceaccounts/default/token";
/** No apiserver takes a token for this audience as a login. */
const AUDIENCES = ["kubemoor.io/probe"];
/** This is the least that a TokenRequest allows. */
const EXPIRATION_SECONDS = 600;

/** Neither a TokenRequest nor a TokenReview stores anything. */
export async function checkTokens(members: readonly Member[]): Promise<TopicResult> {
  const results = await Promise.all(members.map((issuer) => tryTokenOf(issuer, members)));
  return {
    topic: "tokens",
    findings: results.flatMap(({ findings }) => findings),
    unknown: [...new Set(results.flatMap(({ unknown }) => unknown))],
  };
}

async function tryTokenOf({ client, name }: Member, members: readonly Member[]): Promise<Omit<TopicResult, "topic">> {
  const post = { spec: { audiences: AUDIENCES, expirationSeconds: EXPIRATION_SECONDS } };
  const issued = await client.read(
    TOKEN_REQUEST,
    "create serviceaccounts/token in default",
    ({ body }) => /"token":\s*"([^"]+)"/.exec(body)?.[1],
    { post },
  );
  if (!issued.value) return { findings: [], unknown: [`${name}: ${issued.unknown}`] };

  const review = async (member: Member): Promise<Reading<boolean> & { name: string }> => {
    const answer = await member.client.read(
      "/apis/authentication.k8s.io/v1/tokenreviews",
      "create tokenreviews",
      // This avoids JSON.parse, whose error would quote the answer, and with it the token.
      ({ body }) => /"authenticated":\s*true/.test(body),
      { post: { spec: { token: issued.value, audiences: AUDIENCES } } },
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
      "Give every replica the same --service-account-signing-key-file, --service-account-key-file and --service-account-issuer.",
  };
  return { findings: refusing.length > 0 ? [finding] : [], unknown: unknownsOf(reviews) };
}
