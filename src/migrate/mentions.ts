/** Says whether a string anywhere in `object` holds `word` whole, so that 10.0.0.1 is not found in 10.0.0.11. */
export function mentions(object: unknown, word: string): boolean {
  if (typeof object === "object" && object !== null) return Object.values(object).some((each) => mentions(each, word));
  const escaped = word.replace(/\W/g, "\\$&");
  return new RegExp(`(?<![\\w.-])${escaped}(?![\\w-]|\\.\\w)`, "i").test(String(object));
}
