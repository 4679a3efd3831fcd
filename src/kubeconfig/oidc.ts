// kubectl's auth-provider oidc keeps an ID token in the kubeconfig, and writes a new one there when that expires.
import * as z from "zod";
import { SECOND } from "../base/time/clock.js";

const provider = z.object({ name: z.literal("oidc"), config: z.object({ "id-token": z.string() }) });
const claims = z.object({ exp: z.number() });

/** Returns the token while it is valid. Renewing it would use up a refresh token that the user's file must keep. */
export function validIdToken(authProvider: unknown, now: number): string | undefined {
  const token = provider.safeParse(authProvider).data?.config["id-token"];
  try {
    const { exp } = claims.parse(JSON.parse(Buffer.from(token?.split(".")[1] ?? "", "base64url").toString()));
    return exp * SECOND > now ? token : undefined;
  } catch {
    // The caller names the field, and must not quote the token.
    return undefined;
  }
}
