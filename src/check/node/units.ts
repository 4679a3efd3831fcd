import { SERVICE_UNIT, SOCKET_UNIT } from "../../deploy/units.js";
import { readUnit } from "../../kernel/systemd/systemctl.js";
import { type Check, failed, ok, todo } from "../check.js";

const UNITS = [SOCKET_UNIT, SERVICE_UNIT];

export const unitsCheck: Check = {
  id: "units",
  async run({ balancer }) {
    const states = await Promise.all(UNITS.map(readUnit));
    const installed = UNITS.filter((_, index) => states[index]?.path);
    if (installed.length === 0) return ok("the balancer has no systemd unit here that needs to be enabled");
    const disabled = UNITS.filter((_, index) => states[index]?.path && !states[index].isEnabled);
    if (disabled.length === 0) return ok(`${installed.join(" and ")} will start at boot`);
    const detail = `${disabled.join(" and ")} will not start at boot`;
    return balancer
      ? failed(detail, `Run systemctl enable ${disabled.join(" ")}.`)
      : todo(detail, "Run kubemoor adopt node.");
  },
};
