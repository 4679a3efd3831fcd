import { getSystemErrorMap } from "node:util";

/** Something that the user gave is wrong. The message names the cause and the next step, and needs no stack trace. */
export class ConfigError extends Error {
  override readonly name: string = "ConfigError";
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** The system's code for an error, such as ENOENT. */
export function codeOf(error: unknown): string | undefined {
  return error instanceof Error && "code" in error && typeof error.code === "string" ? error.code : undefined;
}

const LOCAL_SHORTAGES: readonly (string | undefined)[] = ["EMFILE", "ENFILE", "ENOBUFS", "ENOMEM"];

/** Whether this machine ran out of something, which says nothing about the other end. */
export function isLocalShortage(error: unknown): boolean {
  return LOCAL_SHORTAGES.includes(codeOf(error));
}

/** A system error's code and meaning, without the call and the path that Node's message adds. */
export function describeSystemError(error: unknown): string {
  const errno = error instanceof Error && "errno" in error ? Number(error.errno) : 0;
  return getSystemErrorMap().get(errno)?.join(": ") ?? messageOf(error);
}
