import { StringDecoder } from "node:string_decoder";

const [QUOTE, BACKSLASH, OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY] = Array.from('"\\{}[]', (character) =>
  character.charCodeAt(0),
);
/** A list is an object, and its one array holds the items. */
const ITEMS_DEPTH = 2;

/**
 * Parses a list's JSON as it arrives. A watch cache gives a collection in one response, and parsing that whole takes several
 * times the memory of what a daemon keeps. This only finds where items end, and leaves the rest to JSON.parse.
 */
export class ListParser {
  private readonly decoder = new StringDecoder();
  private depth = 0;
  private isInString = false;
  private isEscaped = false;
  private isInItems = false;
  /** The envelope is the text outside the items. */
  private envelope = "";
  /** The pending text starts at the end of the last item that was returned. */
  private pending = "";

  /** Returns the items that this piece of the text completes. */
  push(chunk: Buffer): unknown[] {
    const text = this.decoder.write(chunk);
    let [taken, itemsEnd, items] = [0, 0, ""];
    const takeItems = (): void => {
      if (itemsEnd <= taken) return;
      items += this.pending + text.slice(taken, itemsEnd);
      [this.pending, taken] = ["", itemsEnd];
    };
    for (let at = 0; at < text.length; at++) {
      const code = text.charCodeAt(at);
      if (this.isInString) {
        this.isInString = this.isEscaped || code !== QUOTE;
        this.isEscaped = !this.isEscaped && code === BACKSLASH;
      } else if (code === QUOTE) this.isInString = true;
      else if (code === OPEN_OBJECT) this.depth++;
      else if (code === CLOSE_OBJECT) {
        if (--this.depth === ITEMS_DEPTH && this.isInItems) itemsEnd = at + 1;
      } else if (code === OPEN_ARRAY && ++this.depth === ITEMS_DEPTH) {
        this.envelope += text.slice(taken, at + 1);
        [this.isInItems, taken] = [true, at + 1];
      } else if (code === CLOSE_ARRAY && this.depth-- === ITEMS_DEPTH) {
        takeItems();
        [this.isInItems, taken] = [false, at];
      }
    }
    takeItems();
    if (this.isInItems) this.pending += text.slice(taken);
    else this.envelope += text.slice(taken);
    return JSON.parse(`[${items.replace(/^\s*,/, "")}]`) as unknown[];
  }

  /** Returns the list without its items. It throws if the text was cut short. */
  end(): unknown {
    return JSON.parse(this.envelope);
  }
}
