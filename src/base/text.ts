/** In `pattern`, * stands for anything, and all else for itself. It takes linear time, whoever wrote the pattern. */
export function fitsPattern(text: string, pattern: string): boolean {
  const [first = "", ...rest] = pattern.split("*");
  const last = rest.pop();
  if (last === undefined) return text === first;
  let from = text.startsWith(first) ? first.length : Infinity;
  for (const piece of rest)
    from = text.includes(piece, from) ? Math.max(from, text.indexOf(piece, from) + piece.length) : Infinity;
  return from + last.length <= text.length && text.endsWith(last);
}

/** The first few distinct names, and how many more there are. */
export function listSome(names: readonly string[], most: number): string {
  const distinct = [...new Set(names)];
  return distinct.slice(0, most).join(", ") + (distinct.length > most ? ` and ${distinct.length - most} more` : "");
}

/** Gives "1 connection" or "3 connections". */
export function countOf(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** Gives a command as it would be typed into a shell. */
export function quoteCommand(words: readonly string[]): string {
  return words.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");
}

/** Orders addresses, names and times, with 10.0.0.9 before 10.0.0.10. `localeCompare` would keep ICU's tables in a daemon's memory. */
export function compareText(a: string, b: string): number {
  const [first, second] = [withAlignedNumbers(a), withAlignedNumbers(b)];
  return first === second ? 0 : first < second ? -1 : 1;
}

function withAlignedNumbers(text: string): string {
  return text.replace(/\d+/g, (digits) => digits.padStart(String(Number.MAX_SAFE_INTEGER).length, "0"));
}
