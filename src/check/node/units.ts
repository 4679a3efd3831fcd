import { BALANCER_UNITS } from "../../deploy/units.js";
import { readUnit } from "../../kernel/systemd/systemctl.js";
import { type Check, failed, ok, todo } from "../check.js";

export const unitsCheck: Check = {
  id: "units",
  async run({ balancer }) {
    const states = await Promise.all(BALANCER_UNITS.map(readUnit));
    const installed = BALANCER_UNITS.filter((_, index) => states[index]?.path);
    if (installed.length === 0) return ok("the balancer has no systemd unit here that needs to be enabled");
    const disabled = BALANCER_UNITS.filter((_, index) => states[index]?.path && !states[index].isEnabled);
    if (disabled.length === 0) return ok(`${installed.join(" and ")} will start at boot`);
    const detail = `${disabled.join(" and ")} will not start at boot`;
    return balancer
      ? failed(detail, `Run systemctl enable ${disabled.join(" ")}.`)
      : todo(detail, "Run kubemoor adopt node.");
  },
};
