// Looks at the release's files with the tools that distributions use, and starts what needs no cluster.
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { VERSION } from "../../src/base/version.js";
import { ManualPage } from "../support/manual.js";
import { artifact, DEB } from "../support/release.js";

const dir = mkdtempSync(join(tmpdir(), "kubemoor-files-"));
afterAll(() => rmSync(dir, { recursive: true }));
const sh = (script: string, cwd = dir) =>
  execFileSync("sh", ["-ec", `exec 2>&1; { ${script}\n} || echo exited $?`], {
    cwd,
    encoding: "utf8",
    env: { PATH: "/usr/sbin:/usr/bin", HOME: dir, LC_ALL: "C.UTF-8" },
  });

test("the checksums are signed, and cover every file", () => {
  const [, trust, verify] = new ManualPage("install.md").commands("The files of a release");
  expect(sh(`${trust}; gpgconf --kill all`, ".")).toMatch(/Good signature(?!.*exited)/s);
  const others = readdirSync("artifacts").filter((name) => !/^(SHA256SUMS|apt$|dnf$|kubemoor\.asc)/.test(name));
  expect(sh(verify!, ".").trim().split("\n").sort()).toEqual(others.map((name) => `${name}: OK`).sort());
});

describe.each([
  ["amd64", "x86_64"],
  ["arm64", "aarch64"],
])("for %s", (arch, rpmArch) => {
  const [deb, rpm] = [artifact(`kubemoor_${VERSION}_${arch}.deb`), artifact(`kubemoor-${VERSION}-1.${rpmArch}.rpm`)];

  test("lintian has no error and no warning", () => {
    expect(sh(`lintian --allow-root --fail-on error,warning ${deb}`).replace(/^N: .*\n/gm, "")).toBe("");
  });

  test("the packages and the archive hold one program, with a licence for each component of the SBOM", () => {
    expect(sh(`rpm -qp --nosignature --queryformat '%{ARCH} %{VERSION}' ${rpm}`)).toBe(`${rpmArch} ${VERSION}`);
    expect(
      sh(`mkdir ${arch} && cd ${arch} && dpkg-deb -x ${deb} deb && tar -xf ${artifact(`kubemoor-${VERSION}-${arch}.tar.gz`)} &&
        rpm --root $PWD/rpm --install --nodeps --noscripts --ignorearch ${rpm} 2> /dev/null &&
        diff -r deb/usr/lib rpm/usr/lib && diff -r --exclude=completions --exclude=*.cil deb/usr/lib/kubemoor kubemoor`),
    ).toBe("");
    const licences = join(dir, arch, "kubemoor/licenses");
    const bundled = readFileSync(join(licences, "kubemoor/bundled-packages.txt"), "utf8");
    const { components } = JSON.parse(readFileSync(artifact(`kubemoor-${VERSION}-${arch}.cdx.json`), "utf8"));
    const names = (components as { name: string; version: string; properties?: object }[])
      .filter(({ name, version, properties }) => !properties && !bundled.includes(`\n${name} ${version} (`))
      .map(({ name }) => name.replace(/^@koromix\/koffi.*/, "koffi"));
    expect(names.includes("nodejs")).toBe(arch === "amd64");
    expect(names.filter((name) => readdirSync(join(licences, name)).length === 0)).toEqual([]);
    expect(sh(`grep -rlF ${process.env.XDG_CACHE_HOME ?? process.env.HOME + "/.cache"} ${arch}/kubemoor`)).toBe(
      "exited 1\n",
    );
  });

  test("the image starts, and reads this machine's addresses through the native module", () => {
    const copy = `skopeo --insecure-policy --tmpdir=. --override-arch=${arch} copy --quiet oci-archive:${artifact(`kubemoor-${VERSION}-image.tar`)} oci:oci-${arch}:1`;
    expect(sh(`${copy} && umoci --log=error raw unpack --image oci-${arch}:1 root-${arch}`)).toBe("");
    const program = `root-${arch}/usr/lib/kubemoor`;
    // Debian's Node.js reads parts of itself from /usr/share/nodejs, which qemu looks for under its root first.
    const node = `${arch === "arm64" ? "qemu-aarch64 -L $PWD/root-arm64" : ""} root-${arch}/usr/bin/node`;
    expect(sh(`${node} -p 'process.arch + process.versions.node.split(".")[0]'`)).toBe(
      arch === "arm64" ? "arm6420\n" : "x6426\n",
    );
    expect(sh(`${node} ${program}/dist/cli/main.js --version`)).toBe(`${VERSION}\n`);
    const network =
      "ip link add eth0 type veth peer eth1 && ip address add 192.0.2.7/24 dev eth0 && ip link set eth1 up && ip link set eth0 up";
    expect(
      sh(
        `unshare --net sh -c '${network} && ${node} ${program}/dist/cli/main.js node-ip --server 192.0.2.1 --state-dir state-${arch} 2> /dev/null'`,
      ),
    ).toBe("192.0.2.7\n");
  });
});

test("the packages' scripts pass shellcheck", () => {
  expect(sh(`dpkg-deb --control ${DEB} control && shellcheck control/p* ${resolve("release/package/kubemoor")}`)).toBe(
    "",
  );
});

test.each([
  ["kubemoor ad", "adopt"],
  ["kubemoor adopt n", "node"],
  ["kubemoor adopt node --dry-run --kubes", "--kubespray"],
  ["kubemoor cleanup k", "kube-proxy"],
])("bash, zsh and fish complete %s", (line, word) => {
  sh(`[ -d share ] || dpkg-deb --fsys-tarfile ${DEB} | tar -x --strip-components=2 ./usr/share`);
  const [count, typed] = [line.split(" ").length, line.split(" ").at(-1)];
  expect([
    sh(
      `bash -c '. share/bash-completion/completions/kubemoor; COMP_WORDS=(${line}) COMP_CWORD=${count - 1}; _kubemoor; echo "\${COMPREPLY[@]}"'`,
    ),
    sh(
      `zsh -c 'fpath=(share/zsh/vendor-completions); autoload _kubemoor; compadd() { print -- \${(M)@:#$PREFIX?*} }; words=(${line}) CURRENT=${count} PREFIX=${typed}; _kubemoor'`,
    ),
    sh(
      `fish --no-config -c 'source share/fish/vendor_completions.d/kubemoor.fish; complete -C "${line}"' | grep -v '^control\\|/'`,
    ),
  ]).toEqual(Array(3).fill(`${word}\n`));
});

test("ansible-lint accepts the role and the playbooks", () => {
  expect(
    sh(
      `tar -xf ${artifact(`kubemoor-${VERSION}-deploy.tar.gz`)} && cd deploy/ansible && ansible-lint --offline --strict --profile production`,
    ),
  ).not.toContain("exited");
});
