// Which flags differ, which may, and what is never shown.
import fc from "fast-check";
import { expect, test } from "vitest";
import { judgeMembers } from "../../src/check/cluster/etcd.js";
import { compareFlags, publishableFlags } from "../../src/replicas/compare/flags.js";
import { parseCommandLine, parseFlagz } from "../../src/replicas/observe/flags.js";
import { readComponentMetrics } from "../../src/replicas/observe/metrics-text.js";
import { SEEDED } from "../support/scratch.js";

type Source = string | { given?: string; all?: string; minor?: number };

function compared(...sources: Source[]) {
  const parse = (line?: string) => (line === undefined ? undefined : parseCommandLine(line.split(" ")));
  return compareFlags(
    sources.map((source, index) => {
      const { given, all, minor = 34 } = typeof source === "string" ? { given: source, all: undefined } : source;
      const version = { value: { minor, emulated: `1.${minor}`, binary: "" } };
      const flags = { value: { given: parse(given), all: parse(all) } };
      return { name: `cp-${index}`, client: { endpoint: { host: `10.0.0.${index}` } }, version, flags };
    }),
  );
}
const differing = (...sources: Source[]) => compared(...sources).findings.map(({ subject }) => subject);

test.each([
  ["--advertise-address=10.0.0.0 --v=2", "--advertise-address=10.0.0.1"],
  ["--etcd-cafile=/etc/a.pem", "--etcd-cafile=/etc/b.pem"],
  ["--service-account-jwks-uri=https://10.0.0.0:6443/k", "--service-account-jwks-uri=https://10.0.0.1:6443/k"],
  ["--enable-admission-plugins=A,B", "--enable-admission-plugins=B --enable-admission-plugins A"],
  ["--event-ttl=1h --allow-privileged", "--event-ttl=60m0s --allow-privileged=True"],
])("%s is no different from %s", (one, other) => expect(differing(one, other)).toEqual([]));

test.each([
  ["--event-ttl=1h", "--event-ttl=2h"],
  ["--audit-policy-file=/a", "--v=1"],
  ["--service-account-issuer=a --service-account-issuer=b", "--service-account-issuer=b,a"],
  ["--service-account-key-file=/a --service-account-key-file=/b", "--service-account-key-file=/a --v=1"],
])("%s differs from %s", (one, other) => expect(differing(one, other)).toHaveLength(1));

test("a default that changed with the version is no difference, and a flag that was given is", () => {
  const [old, changed] = [
    { all: "--a=1", minor: 36 },
    { all: "--a=2", minor: 37 },
  ];
  expect(differing(old, old, changed)).toEqual([]);
  expect(differing("--v=1", { given: "--new", minor: 35 })).toEqual([]);
  expect(differing(old, { ...old, all: "--a=2" }, changed)).toEqual(["a"]);
  expect(differing({ ...old, given: "--a=1" }, { ...changed, given: "--a=2" })).toEqual(["a"]);
});

test("a password or a token is neither shown nor published, and one that differs is still found", () => {
  const places = fc.constantFrom(
    (secret: string) => `--etcd-prefix=https://root:${secret}@etcd:2379`,
    (secret: string) => `--oidc-issuer-url=https://id.example.com/?access=${secret}`,
    (secret: string) => `--oidc-client-secret=${secret}`,
    (secret: string) => `--oidc-required-claim=password=${secret}`,
    (secret: string) => `--vendor-token=${secret}`,
  );
  const property = fc.property(places, fc.stringMatching(/^[a-z,@:%]{0,6}$/), (place, noise) => {
    const [one, other] = [place(`hunter${noise}hunter`), place("hunter2")];
    const { findings } = compared(one, other);
    const published = publishableFlags({ given: parseCommandLine([one]), all: undefined });
    expect(JSON.stringify([findings, published])).not.toContain("hunter");
    expect(new Set(Object.values(findings[0]!.values)).size).toBe(2);
  });
  fc.assert(property, SEEDED);
});

test.each([":", ": ", "=", " "])("/flagz is read with the separator %j", (separator) => {
  const flags = {
    "admission-control": "[]",
    "api-audiences": "[https://a,b]",
    "cors-origin": "a b=c",
    "secure-port": "6443",
  };
  const lines = Object.entries(flags).map((pair) => pair.join(separator));
  expect(
    parseFlagz(`\nkube-apiserver flags\nWarning: This endpoint is not meant to be parsed.\n${lines.join("\n")}\n`),
  ).toEqual({
    ...flags,
    "admission-control": "",
    "api-audiences": "https://a,b",
  });
});

test("the hash of 1.37's admission manifests is read for each plugin", () => {
  const metric = "apiserver_manifest_admission_config_controller_last_config_info";
  const page = `# TYPE ${metric} gauge\n${metric}{apiserver_id_hash="sha256:1",hash="sha256:0123456789abcdef",plugin="ValidatingAdmissionPolicy"} 1\n`;
  expect(readComponentMetrics(page).configurations["admission-ValidatingAdmissionPolicy"]).toBe("0123456789ab");
});

test.each([
  [[], "ok", "a (leader), b, c, and 1 voter may fail"],
  [["c"], "failed", "c (no answer: refused), and no more may fail"],
  [["b", "c"], "failed", "this node alone is cut off: it needs 2 of its 3 voters, and this node reaches 1"],
])("with the members %j dead, etcd is %s", (dead: string[], state, detail) => {
  const members = ["a", "b", "c"].map((name) => ({
    ...{ name, isVoter: true, isLeader: name === "a" },
    ...(dead.includes(name) ? { trouble: "refused" } : { isAnswering: true }),
  }));
  expect(judgeMembers(members as never)).toMatchObject({ state, detail: expect.stringContaining(detail) });
});
