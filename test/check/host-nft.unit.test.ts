import { expect, test } from "vitest";
import { hostNftCheck } from "../../src/check/neighbours/nft.js";

test.each([
  ["0.9.8", "todo"],
  ["1.0.4", "todo"],
  ["1.0.6", "ok"],
  ["1.0.10", "ok"],
  ["1.1.3", "ok"],
])("a host with nft %s is %s", (value, state) => {
  expect(hostNftCheck.run({ neighbours: { nftVersion: { value } } } as never)).toMatchObject({ state });
});
