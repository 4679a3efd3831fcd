import fc from "fast-check";
import { expect, test } from "vitest";
import { compareText } from "../../src/base/text.js";
import { SEEDED } from "../support/scratch.js";

test("addresses and times sort as ICU sorts them by number", () => {
  const address = fc.tuple(fc.ipV4(), fc.nat(65535)).map((parts) => parts.join(":"));
  const time = fc.date({ min: new Date(0), max: new Date("2100"), noInvalidDate: true }).map((at) => at.toISOString());
  const lists = fc.oneof(fc.array(address), fc.array(time));
  const { compare } = new Intl.Collator("en", { numeric: true });
  fc.assert(
    fc.property(lists, (texts) => void expect(texts.toSorted(compareText)).toEqual(texts.toSorted(compare))),
    SEEDED,
  );
});
