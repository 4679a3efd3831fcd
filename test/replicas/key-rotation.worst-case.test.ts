// The runbook of docs/encryption-keys.md, on apiservers that reload their keys once a minute.
import { createHash, randomBytes } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { KUBEMOOR } from "../../lab/nodes/kubemoor.js";
import { sleep } from "../../lab/wait.js";
import { ManualPage } from "../support/manual.js";
import { named, useReplicas } from "../support/replicas.js";

const FLAGZ = "--feature-gates=ComponentFlagz=true";
const { lab, run, report, untilEqual } = useReplicas({ flags: [FLAGZ] });
const all = () => lab.cluster.replicas;
const third = () => all()[2]!;

test(
  "the runbook rotates a key with no unreadable Secret, and a key that is dropped too soon is reported",
  { timeout: 600_000 },
  async () => {
    const PAGE = new ManualPage("encryption-keys.md");
    const keys = Object.fromEntries(["old", "new"].map((name) => [name, randomBytes(32).toString("base64")]));
    const fileOf = (heading: string) => PAGE.yaml(heading).replace("OLD", keys.old!).replace("NEW", keys.new!);
    const path = lab.cluster.writeFile("encryption.yaml", fileOf("Before"));
    const flags = [FLAGZ, `--encryption-provider-config=${path}`, "--encryption-provider-config-automatic-reload=true"];
    await Promise.all(all().map((replica) => replica.restart({ flags })));
    await lab.cluster.allListed();
    const secret = "/api/v1/namespaces/default/secrets";
    await lab.api.create(secret, { metadata: { name: "kept" }, stringData: { a: "b" } });

    let isRotating = true;
    const statuses = new Set<number>();
    const using = (async () => {
      for (let round = 0; isRotating; round++, await sleep(500)) {
        await all()[round % 3]!.request(secret, "POST", { metadata: { name: "busy" } });
        await all()[round % 3]!.request(`${secret}/busy`, "PATCH", { stringData: { round: String(round) } });
        for (const replica of all()) statuses.add((await replica.request(`${secret}/busy`)).status);
      }
    })();
    for (const heading of [
      "1. Let every replica read with the new key",
      "2. Let every replica write with it",
      "3. Drop the old key",
    ]) {
      // Each step ends with its wait, and the file is saved just before that.
      const [before, after] = [PAGE.commands(heading).slice(0, -1), PAGE.commands(heading).slice(-1)];
      const shell = (line: string) =>
        lab.hub.run(
          [
            "bash",
            "-ec",
            `kubemoor() { ${KUBEMOOR.join(" ")} "$@"; }; ${line.replace("/etc/kubernetes/pki/encryption.yaml", path)}`,
          ],
          { env: { KUBECONFIG: lab.admin } },
        );
      isRotating &&= before.length === 0;
      if (!isRotating) await using;
      for (const line of before) await shell(line);
      writeFileSync(path, fileOf(heading));
      await shell(after[0]!);
    }
    expect([[...statuses], (await third().request(`${secret}/kept`)).status, PAGE.untried()]).toEqual([[200], 200, []]);
    await untilEqual();

    writeFileSync(path, fileOf("Before"));
    const hash = createHash("sha256").update(readFileSync(path)).digest("hex");
    expect(await run("wait", `configuration/encryption=${hash}`, "--timeout=2m")).toMatchObject({ code: 0 });
    for (const replica of all()) expect((await replica.request(`${secret}/kept`)).status).toBe(500);
    expect(named(await report())).toEqual(["decryption/secrets cp-1,cp-2,cp-3"]);
  },
);
