// Builds the .deb and the .rpm from the same files, and the same functions for their scripts.
import { readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { BALANCER_SETTINGS, NODE_CONFIG_PATH } from "../src/balancer/settings.js";
import { resolveSettings } from "../src/config/settings.js";
import { balancerService, balancerSocket, SERVICE_UNIT, SOCKET_UNIT, socketAddresses } from "../src/deploy/units.js";
import { type Architecture, copy, DESCRIPTION, inScratch, run, SUMMARY, TOP, write } from "./build.js";
import { completions, manualPage } from "./completions.js";
import { layOutProgram } from "./program.js";

export interface PackageRecipe {
  readonly arch: Architecture;
  readonly version: string;
  /** Lets the tests make a release that cannot start. */
  readonly edit?: (programDir: string) => void;
}

export const RPM_ARCHITECTURES = { amd64: "x86_64", arm64: "aarch64" } as const;
const MAINTAINER = "kubemoor maintainers <maintainers@kubemoor.invalid>";
const DEPENDENCIES = {
  amd64: { deb: "libc6 (>= 2.28)", rpm: "glibc >= 2.28" },
  // The package nodejs has an epoch, which differs between its builders, and nodejs(engine) has none.
  arm64: { deb: "libc6 (>= 2.28), nodejs (>= 20.19)", rpm: "glibc >= 2.28, nodejs(engine) >= 20.19" },
};

const source = (name: string): string => readFileSync(join(TOP, "release/package", name), "utf8");
const script = (body: string): string => `${source("functions.sh")}\n${body}\n`;

/** No package owns the config file, so none can overwrite or remove it. */
function layOutPackage(root: string, { arch, version, edit }: PackageRecipe): void {
  layOutProgram(join(root, "usr/lib/kubemoor"), arch);
  edit?.(join(root, "usr/lib/kubemoor"));
  write(join(root, "usr/bin/kubemoor"), source("kubemoor"), 0o755);
  write(join(root, "usr/lib/kubemoor/kubemoor.cil"), source("kubemoor.cil"));
  const defaults = resolveSettings(BALANCER_SETTINGS, "", { flags: {}, env: {} }).values;
  write(join(root, "usr/lib/systemd/system", SOCKET_UNIT), balancerSocket(socketAddresses(defaults)));
  write(
    join(root, "usr/lib/systemd/system", SERVICE_UNIT),
    balancerService([`--config=${NODE_CONFIG_PATH}`], { servesClusterIp: true, program: "/usr/bin/kubemoor" }),
  );
  for (const [path, text] of Object.entries(completions())) write(join(root, "usr/share", path), text);
  write(join(root, "usr/share/man/man1/kubemoor.1.gz"), gzipSync(manualPage(version), { level: 9 }));
  write(join(root, "usr/share/doc/kubemoor/copyright"), source("copyright"));
  copy(join(TOP, "docs"), join(root, "usr/share/doc/kubemoor/manual"));
  run("chmod", "-R", "a+rX,go-w", root);
}

export function buildDeb(output: string, recipe: PackageRecipe): void {
  inScratch((root) => {
    layOutPackage(root, recipe);
    write(join(root, "usr/share/lintian/overrides/kubemoor"), source("lintian-overrides"));
    const date = new Date().toUTCString().replace("GMT", "+0000");
    const changelog = `kubemoor (${recipe.version}) unstable; urgency=medium\n\n  * See the manual in this folder.\n\n -- ${MAINTAINER}  ${date}\n`;
    write(join(root, "usr/share/doc/kubemoor/changelog.gz"), gzipSync(changelog, { level: 9 }));
    const control = {
      Package: "kubemoor",
      Version: recipe.version,
      Architecture: recipe.arch,
      Maintainer: MAINTAINER,
      "Installed-Size": parseInt(run("du", "-sk", root)),
      Depends: DEPENDENCIES[recipe.arch].deb,
      Suggests: "keepalived",
      Section: "admin",
      Priority: "optional",
      Description: `${SUMMARY}\n${DESCRIPTION.replace(/^/gm, " ")}`,
    };
    write(join(root, "DEBIAN/md5sums"), run("sh", "-c", 'cd "$0" && find usr -type f -exec md5sum {} +', root));
    write(
      join(root, "DEBIAN/control"),
      Object.entries(control)
        .map(([name, value]) => `${name}: ${value}\n`)
        .join(""),
    );
    const scripts = {
      preinst: 'if [ "$1" = upgrade ]; then keep_running_release; fi',
      postinst: 'if [ "$1" = configure ]; then start_new_release; fi',
      prerm: 'if [ "$1" = remove ]; then refuse_while_in_use; fi',
      postrm: 'if [ "$1" = remove ]; then forget_previous_release; fi',
    };
    for (const [name, body] of Object.entries(scripts)) write(join(root, "DEBIAN", name), script(body), 0o755);
    run("dpkg-deb", "--root-owner-group", "-Zgzip", "-z6", "--build", root, output);
  });
}

export function buildRpm(output: string, recipe: PackageRecipe): void {
  inScratch((scratch) => {
    const root = join(scratch, "root");
    layOutPackage(root, recipe);
    renameSync(join(root, "usr/share/zsh/vendor-completions"), join(root, "usr/share/zsh/site-functions"));
    // $1 is how many releases are installed once the transaction is over.
    const scripts = {
      pre: 'if [ "$1" -gt 1 ]; then keep_running_release; fi',
      posttrans: "install_selinux_module\nstart_new_release",
      preun: 'if [ "$1" -eq 0 ]; then refuse_while_in_use; fi',
      postun: 'if [ "$1" -eq 0 ]; then forget_previous_release; remove_selinux_module; fi',
    };
    const spec = `Name: kubemoor
Version: ${recipe.version}
Release: 1
Summary: ${SUMMARY}
License: Apache-2.0
Packager: ${MAINTAINER}
Requires: ${DEPENDENCIES[recipe.arch].rpm}
# The libraries that come with Node.js are for it alone.
AutoReqProv: no
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio
%description
${DESCRIPTION}
${Object.entries(scripts)
  .map(([name, body]) => `%${name}\n${script(body).replaceAll("%", "%%")}`)
  .join("")}
%files
/usr/bin/kubemoor
/usr/lib/kubemoor
/usr/lib/systemd/system/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/doc/kubemoor
%doc /usr/share/man/man1/*
`;
    write(join(scratch, "kubemoor.spec"), spec);
    const defines = [
      `_topdir ${scratch}`,
      `_rpmdir ${scratch}`,
      "_rpmfilename built.rpm",
      "_buildhost localhost",
    ].flatMap((each) => ["--define", each]);
    run(
      "rpmbuild",
      "-bb",
      `--target=${RPM_ARCHITECTURES[recipe.arch]}-linux`,
      `--buildroot=${root}`,
      ...defines,
      join(scratch, "kubemoor.spec"),
    );
    copy(join(scratch, "built.rpm"), output);
  });
}
