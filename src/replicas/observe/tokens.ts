// Has each replica review every replica's token, since the published keys do not say which one a replica signs with, nor under which issuer.
import type { Reading } from "../../api/reading.js";
import type { ProbedReplica } from "./replica-list.js";

const TOKEN_REQUEST = "/api/v1/namespaces/default/serviceaccounts/default/token";
/** No apiserver takes a token for this audience as a login. */
const AUDIENCES = ["kubemoor.io/probe"];
/** Ten minutes are the least that a TokenRequest allows. */
const EXPIRATION_SECONDS = 600;

/** A TokenTrial says whether each replica accepts a token that the replica `name` has issued. */
export type TokenTrial = { readonly name: string } & Reading<readonly (Reading<boolean> & { name: string })[]>;

/** Neither a TokenRequest nor a TokenReview stores anything. */
export function tryTokens(members: readonly ProbedReplica[]): Promise<TokenTrial[]> {
  return Promise.all(members.map((issuer) => tryTokenOf(issuer, members)));
}

async function tryTokenOf({ client, name }: ProbedReplica, members: readonly ProbedReplica[]): Promise<TokenTrial> {
  const post = { spec: { audiences: AUDIENCES, expirationSeconds: EXPIRATION_SECONDS } };
  const { value: token, unknown = "its answer holds no token" } = await client.read(
    TOKEN_REQUEST,
    "create serviceaccounts/token in default",
    ({ body }) => /"token":\s*"([^"]+)"/.exec(body)?.[1],
    { post },
  );
  if (!token) return { name, unknown };

  const review = async (member: ProbedReplica): Promise<Reading<boolean> & { name: string }> => {
    const answer = await member.client.read(
      "/apis/authentication.k8s.io/v1/tokenreviews",
      "create tokenreviews",
      // The pattern avoids JSON.parse, whose error would quote the answer, and with it the token.
      ({ body }) => /"authenticated":\s*true/.test(body),
      { post: { spec: { token, audiences: AUDIENCES } } },
    );
    return { name: member.name, ...answer };
  };
  return { name, value: await Promise.all(members.map(review)) };
}
