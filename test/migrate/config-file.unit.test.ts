// The decisions behind adopt, revert and check --bundle.
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { parseServer } from "../../src/base/address.js";
import { YamlFile } from "../../src/base/yaml/file.js";
import { redact } from "../../src/check/bundle.js";
import { balancerService, balancerSocket } from "../../src/deploy/units.js";
import { causeIn } from "../../src/kernel/run.js";
import { previousOf } from "../../src/kubeconfig/previous-extension.js";
import { pointAtBalancer, pointBack } from "../../src/workstation/node-balancer/rewrite.js";
import { clusterOf } from "../support/conversion.js";
import { mentions } from "../../src/migrate/mentions.js";
import { type ConfigSources, planConfig } from "../../src/migrate/node/config-file.js";
import { SEEDED } from "../support/scratch.js";

describe("the node's config file", () => {
  const replicas = ["10.0.0.1", "10.0.0.2"].map((each) => parseServer(each));
  const plan = (more: Partial<ConfigSources>) =>
    planConfig({
      file: undefined,
      service: undefined,
      socket: undefined,
      flags: {},
      replicas,
      virtualAddress: undefined,
      kubeletConf: "/k.conf",
      canServeClusterIp: true,
      ...more,
    }).text;

  test("names the replicas, and is not rewritten when they come in another order", () => {
    const file = plan({});
    expect(parse(file)).toMatchObject({
      server: ["10.0.0.1:6443", "10.0.0.2:6443"],
      kubeconfig: ["/k.conf"],
      serviceIp: "auto",
    });
    expect(plan({ file, replicas: replicas.toReversed() })).toBe(file);
  });

  test.each([
    ["plain", (text: string) => text],
    ["with CRLF", (text: string) => text.replaceAll("\n", "\r\n")],
    ["with no last newline", (text: string) => text.trimEnd()],
  ])("keeps the operator's settings, comments and DNS names: %s", (_, save) => {
    const text = plan({ file: save("# mine\nserver: api.example.com\nserviceIp: off\n") });
    expect(text).toContain("# mine");
    expect(parse(text)).toEqual({ server: "api.example.com", serviceIp: "off", kubeconfig: ["/k.conf"] });
  });

  test("takes over the settings of units that were made by hand, and refuses what it cannot read", () => {
    const service = (text: string) => ({ path: "/unit", text });
    const byHand = balancerService(["--server=cp.example.com:6443", "--metrics-listen=0.0.0.0:7447"], {
      servesClusterIp: false,
    });
    expect(
      parse(plan({ service: service(byHand), socket: balancerSocket(["127.0.0.1:8443", "[::1]:8443"]) })),
    ).toMatchObject({
      server: ["cp.example.com:6443"],
      metricsListen: "0.0.0.0:7447",
      listen: ["127.0.0.1:8443", "[::1]:8443"],
    });
    expect(() => plan({ service: service(`${byHand}Environment=KUBEMOOR_STATE_DIR=/x\n`) })).toThrow(
      /\/unit has .*variables/,
    );
  });

  test("needs --server on a machine that has yet to join", () => {
    expect(() => plan({ replicas: [] })).toThrow("give the apiservers with --server");
  });
});

test("pointing a kubeconfig back undoes the edit, however often it was made, and keeps a later CA", () => {
  const extension = fc.constantFrom(
    { name: "other", extension: { a: 1 } },
    { name: "kubemoor.io/servers", extension: ["10.0.0.9"] },
  );
  const cluster = fc.record(
    {
      server: fc.constantFrom("https://lb.example.com", "https://[fd00::1]:6443/", "https://10.0.0.5:8443"),
      "tls-server-name": fc.constantFrom("kubernetes", "api"),
      extensions: fc.uniqueArray(extension, { minLength: 1 }),
    },
    { requiredKeys: ["server"] },
  );
  const config = (fields: object, ca: string) => ({
    "current-context": "c",
    contexts: [{ name: "c", context: { cluster: "c" } }],
    clusters: [{ name: "c", cluster: { ...fields, "certificate-authority": ca } }],
  });
  const property = fc.property(
    cluster,
    fc.array(fc.constantFrom(7445, 8445), { minLength: 1, maxLength: 3 }),
    (fields, ports) => {
      let text = stringify(config(fields, "old.crt"));
      for (const port of ports)
        text = pointAtBalancer(clusterOf(new YamlFile("f", text)), {
          balancer: { host: "127.0.0.1", port },
          seeds: [parseServer("10.0.0.1")],
        }).text;
      const rotated = clusterOf(new YamlFile("f", text.replace("old.crt", "new.crt")));
      expect(parse(pointBack(rotated, previousOf(rotated)!).text)).toEqual(config(fields, "new.crt"));
    },
  );
  fc.assert(property, SEEDED);
});

test.each([
  [
    "W0102 10:00:00.000000 7 common.go:100] your configuration is old\n\tand so on\nerror: no CA\nTo see the stack trace",
    "error: no CA",
  ],
  [
    "I0102 10:00:00.000000 7 version.go:1] remote\n\t[WARNING Swap]: swap is on\nthe key is missing\n",
    "the key is missing",
  ],
  ["Warning: The unit file changed on disk.\nJob for x.service failed.\nSee more.", "Job for x.service failed."],
])("of a tool's output %j, the cause is %j", (stderr, cause) => {
  expect(causeIn(stderr)).toBe(cause);
});

test.each([
  ["https://10.0.0.1:6443", true],
  ["It is at 10.0.0.1.", true],
  ["10.0.0.11", false],
  ["110.0.0.1", false],
  ["10.0.0.1.nip.io", false],
  ["10a0b0c1", false],
])("%s names 10.0.0.1: %s", (value, expected) => {
  expect(mentions({ env: [{ value }] }, "10.0.0.1")).toBe(expected);
});

test.each([
  "-----BEGIN EC PRIVATE KEY-----\nhunter2\n-----END EC PRIVATE KEY-----",
  "Authorization: Bearer hunter2",
  'plugin said {\\"token\\":\\"hunter2\\"}',
  "https://user:hunter2@proxy:3128",
  "Environment=A=1 \\\n  B=hunter2",
  "abcdef.hunter2012345678",
  "eyJhbGciOi.hunter2.x",
])("a bundle blanks the credential in %j", (text) => {
  expect(redact(`before\n${text}\nafter`)).toMatch(/^before\n(?!.*hunter2).*REDACTED.*\nafter$/s);
});
