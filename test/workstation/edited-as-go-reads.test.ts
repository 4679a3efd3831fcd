// kubectl and kubeadm must read a file that kubemoor has edited as they read it before, but for the edit.
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { parseServer } from "../../src/base/address.js";
import { setField } from "../../src/base/yaml/edit.js";
import { YamlFile } from "../../src/base/yaml/file.js";
import { pointAtBalancer } from "../../src/workstation/node-balancer/rewrite.js";
import { clusterOf, convert, restore } from "../support/conversion.js";
import { scratch } from "../support/scratch.js";
import { AWKWARD_TEXTS } from "../support/yaml.js";

const run = (program: string, ...args: string[]) => execFileSync(program, args, { encoding: "utf8", stdio: "pipe" });

test("kubectl reads every other value of a kubeconfig as it wrote it, and kubemoor what kubectl then saves", async () => {
  const contexts = AWKWARD_TEXTS.map((text) => ({ name: text, context: { cluster: "c", user: "u", namespace: text } }));
  const path = scratch({
    config: JSON.stringify({
      clusters: [{ name: "c", cluster: { server: "https://api.example.com" } }],
      users: [{ name: "u", user: { token: "off" } }],
      contexts: [{ name: "main", context: { cluster: "c", user: "u" } }, ...contexts],
    }),
  })("config");
  const kubectl = (...args: string[]) => run("kubectl", "--kubeconfig", path, "config", ...args);
  const view = () => JSON.parse(kubectl("view", "--raw", "-o", "json"));
  const edit = async (change: (file: YamlFile) => string | Promise<string>) =>
    writeFileSync(path, await change(new YamlFile(path, readFileSync(path, "utf8"))));
  kubectl("use-context", "main");
  const before = view();
  const seeds = [parseServer("10.0.0.1")];

  await edit(convert);
  kubectl("use-context", "main");
  expect(view().clusters[0].cluster.extensions).toContainEqual({
    name: "kubemoor.io/on-demand",
    extension: expect.objectContaining({ id: "4821e937" }),
  });
  await edit(restore);
  expect(view()).toEqual(before);

  await edit((file) => pointAtBalancer(clusterOf(file), { balancer: parseServer("127.0.0.1:7445"), seeds }).text);
  expect(view()).toEqual({
    ...before,
    clusters: [{ name: "c", cluster: expect.objectContaining({ server: "https://127.0.0.1:7445" }) }],
  });
});

test("kubeadm reads every other value of its configuration as it wrote it", () => {
  const extraEnvs = AWKWARD_TEXTS.map((value, index) => ({ name: `V${index}`, value }));
  const path = scratch()("kubeadm.yaml");
  const asKubeadmWrites = (text: string) => {
    writeFileSync(path, text);
    return run("kubeadm", "config", "migrate", "--old-config", path)
      .split("---\n")
      .find((each) => each.includes("kind: ClusterConfiguration"))!;
  };
  const configuration = (more: object, apiServer = {}) =>
    JSON.stringify({
      apiVersion: "kubeadm.k8s.io/v1beta4",
      kind: "ClusterConfiguration",
      kubernetesVersion: "v1.34.3",
      apiServer: { extraEnvs, ...apiServer },
      ...more,
    });
  const init =
    "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nlocalAPIEndpoint: { advertiseAddress: 10.0.0.1 }\nnodeRegistration: { criSocket: 'unix:///none' }\n---\n";

  let file = new YamlFile(path, asKubeadmWrites(init + configuration({})));
  file = setField(file, ["apiServer", "certSANs", 0], "127.0.0.1");
  file = setField(file, ["apiServer", "certSANs", 1], "on");
  file = setField(file, ["controlPlaneEndpoint"], "[::1]:7445");
  file = setField(file, ["proxy", "disabled"], true);
  const wanted = configuration(
    { controlPlaneEndpoint: "[::1]:7445", proxy: { disabled: true } },
    { certSANs: ["127.0.0.1", "on"] },
  );
  expect(asKubeadmWrites(init + file.text)).toBe(asKubeadmWrites(init + wanted));
});
