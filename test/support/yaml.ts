/** YAML 1.1, YAML 1.2 or Go's library reads each of these as something else than text, unless it has quotes. */
export const AWKWARD_TEXTS = [
  "off",
  "yes",
  "n",
  "73e41902",
  "4821e937",
  "1e3",
  "0o14",
  "010",
  "0b11",
  "1_000",
  "12:30",
  "2027-01-02",
  "~",
  ".inf",
  "a: b",
  "#x",
];
