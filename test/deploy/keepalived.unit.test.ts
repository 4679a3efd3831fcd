import { expect, test } from "vitest";
import { choicesIn, keepalivedConfig } from "../../src/deploy/keepalived.js";
import type { Link } from "../../src/kernel/links.js";

const admin = { host: "127.0.0.1", port: 7446 };
const addresses = [
  ["10.0.0.11", 16],
  ["fe80::11", 64],
  ["fd00::11", 64],
].map(([ip, prefixLength]) => ({ ip, prefixLength }));
const LINKS = [{ name: "eth0", addresses }] as unknown as Link[];

test.each([
  ["10.0.0.5", 5, "10.0.0.5/32"],
  ["10.0.1.0", 255, "10.0.1.0/32"],
  ["fd00::1a05", 5, "fd00::1a05/128"],
])("keepalived gets a valid router id and a single address for %s", (ip, id, address) => {
  const config = keepalivedConfig({ ip, peers: [], admin }, LINKS);
  expect(config).toMatch(new RegExp(`interface eth0\n.*virtual_router_id ${id}\n.* ${address}\n`, "s"));
});

test("over unicast it sends from the address that its peers know, and the choices can be read back", () => {
  const config = keepalivedConfig({ ip: "fd00::5", routerId: 9, peers: ["fd00::11", "fd00::12"], admin }, LINKS);
  expect(config).toContain("unicast_src_ip fd00::11\n");
  expect(choicesIn(config)).toEqual({ link: "eth0", routerId: 9, peers: ["fd00::12"] });
});
