// Builds the lab's measuring client, lab/peers/go-client/, against Debian's client-go.
import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { ensureCached } from "../../setup/cache.js";
import { unpackFromSuite, whyNoDebianSuites } from "../../setup/debian-suite.js";
import { ensureFromConda, inCache, SetupError } from "../../setup/install.js";
import { installQuietly } from "../../setup/progress.js";

const SOURCE = fileURLToPath(new URL("../peers/go-client", import.meta.url));
const SUITE = "trixie";
/** Debian trixie builds its own client-go with this version. */
const GO_VERSION = "1.24";

/** Sets GO_CLIENT to the program, which is built again whenever its source changes. */
export async function ensureGoClient() {
  if (process.env.GO_CLIENT) return;
  const hash = createHash("sha256").update(SUITE).update(GO_VERSION);
  for (const file of readdirSync(SOURCE).toSorted()) hash.update(readFileSync(join(SOURCE, file)));
  process.env.GO_CLIENT = join(await ensureCached(`go-client-${hash.digest("hex").slice(0, 12)}`, build), "go-client");
}

async function build(dir) {
  const advice = "It needs lab/peers/go-client, built with client-go. Set GO_CLIENT to the program's path";
  const obstacle = whyNoDebianSuites();
  if (obstacle) throw new SetupError(`${advice}. Debian's packages of client-go cannot be used: ${obstacle}.`);
  const bin = await ensureFromConda(`go-${GO_VERSION}`, [`go-nocgo=${GO_VERSION}`], ["go"], advice);
  const libraries = await ensureCached(`client-go-${SUITE}`, (root) =>
    unpackFromSuite(`client-go from Debian ${SUITE}`, SUITE, chooseLibraries, root),
  );
  const env = {
    ...process.env,
    GO111MODULE: "off",
    CGO_ENABLED: "0",
    GOPATH: join(libraries, "usr/share/gocode"),
    GOCACHE: inCache("go-build"),
  };
  const command = [join(bin, "go"), "build", "-o", join(dir, "go-client"), "."];
  if (!(await installQuietly("the lab's client-go program", [command], { cwd: SOURCE, env })))
    throw new SetupError(`${advice}, or correct what Go reports above.`);
}

/** Following every alternative would mix two versions of protobuf, so apt's solver chooses. */
function chooseLibraries(dependencies) {
  return dependencies("golang-k8s-client-go-dev", { solved: true }).filter((name) => /^golang-.*-dev$/.test(name));
}
