// Has real apt and dnf install from the release's repositories, with verification on, into roots of their own.
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Signer } from "../../release/signer.js";
import { VERSION } from "../../src/base/version.js";
import { ManualPage } from "../support/manual.js";
import { artifact, failure } from "../support/release.js";

const dir = mkdtempSync(join(tmpdir(), "kubemoor-repositories-"));
afterAll(() => rmSync(dir, { recursive: true }));

function sh(script: string) {
  const env = { PATH: "/usr/sbin:/usr/bin:/sbin", HOME: dir, LC_ALL: "C.UTF-8" };
  const { status, stdout, stderr } = spawnSync("sh", ["-ec", script], { cwd: dir, encoding: "utf8", env });
  return { code: status, text: stdout + stderr };
}

function succeeds(script: string) {
  const { code, text } = sh(script);
  expect(code, text).toBe(0);
  return text;
}

/** Gives the text that the manual has an operator write, for a repository in the folder `at`. */
function definition(client: "apt" | "dnf", at: string) {
  const written = new ManualPage("install.md").block("The repositories", client === "apt" ? "text" : "ini");
  return written
    .replaceAll("https://packages.example.com/kubemoor", `file://${at}`)
    .replace("/etc/apt/keyrings/kubemoor.asc", artifact("kubemoor.asc"));
}

function apt(root: string, at: string) {
  succeeds(`mkdir -p ${root}/lists/partial ${root}/cache ${root}/none`);
  writeFileSync(join(dir, root, "sources.list"), definition("apt", at));
  const own = { SourceList: "sources.list", SourceParts: "none" };
  const options = [
    ...Object.entries(own).map(([name, file]) => `Dir::Etc::${name}=${dir}/${root}/${file}`),
    ...[`Dir::State::Lists=${dir}/${root}/lists`, `Dir::Cache=${dir}/${root}/cache`, "APT::Sandbox::User=root"],
  ];
  return `apt-get ${options.map((each) => `-o ${each}`).join(" ")}`;
}

function dnf(root: string, at: string, arch = "x86_64") {
  succeeds(`mkdir -p ${root}-repos`);
  const system = `[system]\nname=system\nbaseurl=file://${dir}/system\ngpgcheck=0\n`;
  writeFileSync(join(dir, `${root}-repos/all.repo`), `${definition("dnf", at)}\n${system}`);
  const options = `--setopt=reposdir=${dir}/${root}-repos --setopt=tsflags=noscripts --setopt=skip_if_unavailable=0`;
  return `dnf --assumeyes --installroot=${dir}/${root} --releasever=9 --forcearch=${arch} ${options}`;
}

// No RPM distribution's own repository can be had here, so empty packages stand for its glibc and its nodejs.
beforeAll(() => {
  const provided = { glibc: "/bin/sh", nodejs: "nodejs(engine) = 22.1.0" };
  for (const [name, provides] of Object.entries(provided)) {
    const spec = `Name: ${name}\nVersion: 2.34\nRelease: 1\nSummary: -\nLicense: -\nBuildArch: noarch\nProvides: ${provides}\n%description\n%files\n`;
    writeFileSync(join(dir, "stand-in.spec"), spec);
    succeeds(`rpmbuild -bb --define '_topdir ${dir}/build' --define '_rpmdir ${dir}/system' stand-in.spec`);
  }
  succeeds(`createrepo_c system; mkdir forged; cp -r ${artifact("apt")} ${artifact("dnf")} ${artifact("kubemoor.asc")} forged
    sed -i s/^Label:.*/Label:other/ forged/apt/InRelease; echo >> forged/dnf/repodata/repomd.xml`);
});

test("apt takes the package from the signed repository, and refuses a changed one", () => {
  const client = apt("apt", artifact("."));
  succeeds(`${client} update --error-on=any; ${client} install --simulate kubemoor; ${client} download kubemoor`);
  succeeds(`cmp kubemoor_${VERSION}_amd64.deb ${artifact(`kubemoor_${VERSION}_amd64.deb`)}`);
  expect(sh(`${apt("apt-forged", `${dir}/forged`)} update --error-on=any`)).toMatchObject(failure("BADSIG"));
});

test.each([
  ["x86_64", ["glibc", "kubemoor"]],
  ["aarch64", ["glibc", "kubemoor", "nodejs"]],
])("dnf installs the signed package for %s with its dependencies", (arch, names) => {
  const printed = succeeds(`${dnf(arch, artifact("."), arch)} install kubemoor; test -x ${arch}/usr/bin/kubemoor`);
  expect(Array.from(printed.matchAll(/Installing +: ([a-z]+)-/g), ([, name]) => name).sort()).toEqual(names);
});

test("dnf refuses a changed repository", () => {
  expect(sh(`${dnf("dnf-forged", `${dir}/forged`)} install kubemoor`)).toMatchObject(failure("GPG signature"));
});

test("a key that gpg lacks is refused by name", () => {
  expect(() => new Signer("nobody@kubemoor.invalid")).toThrow('gpg has no secret key "nobody@kubemoor.invalid"');
});
