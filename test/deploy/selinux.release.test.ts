// Reads the .rpm's labels from a real SELinux policy, and compiles its module into that policy.
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { BALANCER_SETTINGS } from "../../src/balancer/settings.js";
import { RPM } from "../support/release.js";

const dir = mkdtempSync(join(tmpdir(), "kubemoor-selinux-"));
const sh = (script: string) => execFileSync("sh", ["-ec", script], { cwd: dir, encoding: "utf8", stdio: "pipe" });
const POLICY = "store/etc/selinux/default/policy/policy.*";

beforeAll(() => {
  sh(`rpm --root $PWD/root --install --nodeps --noscripts ${RPM}`);
  // Debian's policy does not confine keepalived, as Red Hat's does.
  sh(`echo '(type keepalived_t) (roletype system_r keepalived_t) (typeattributeset domain keepalived_t)' > keepalived.cil
    mkdir -p store/etc/selinux/default store/var/lib/selinux
    semodule --noreload --path $PWD/store --store default --install $SELINUX_MODULES/*.pp* keepalived.cil root/usr/lib/kubemoor/kubemoor.cil`);
}, 600_000);
afterAll(() => rmSync(dir, { recursive: true }));

test("the file that systemd runs is labelled bin_t, and so leaves systemd's domain", () => {
  const program = sh("sed -n 's/^ExecStart=\\([^ ]*\\).*/\\1/p' root/usr/lib/systemd/system/*.service").trim();
  const file = sh(`realpath --relative-to=root root${program}`).trim();
  expect(sh(`matchpathcon -n -m file -f store/etc/selinux/default/contexts/files/file_contexts /${file}`)).toMatch(
    /:bin_t:/,
  );
});

test("keepalived may connect to the admin port, and the module allows nothing else", () => {
  const port = BALANCER_SETTINGS.adminListen.default.split(":").at(-1);
  expect(sh(`seinfo --portcon=${port} ${POLICY}`)).toContain(`tcp ${port} system_u:object_r:kubemoor_admin_port_t`);
  expect(sh(`sesearch --allow --target kubemoor_admin_port_t -dt ${POLICY}`)).toBe(
    "allow keepalived_t kubemoor_admin_port_t:tcp_socket name_connect;\n",
  );
});
