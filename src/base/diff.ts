import { createTwoFilesPatch, FILE_HEADERS_ONLY } from "diff";

/** A line that holds a certificate would bury the change beside it, so a very long word is cut short. */
export function diffOf(name: string, before: string = "", after: string = ""): string {
  const options = { context: 2, headerOptions: FILE_HEADERS_ONLY };
  return createTwoFilesPatch(name, name, before, after, undefined, undefined, options).replace(
    /(\S{20})\S{400,}/g,
    "$1...",
  );
}
