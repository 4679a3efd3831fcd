import { existsSync } from "node:fs";
import { BALANCER_UNITS, PREVIOUS_RELEASE_DROP_IN } from "../../deploy/units.js";
import { readUnit } from "../../kernel/systemd/systemctl.js";
import { type Check, failed, ok, todo } from "../check.js";

export const unitsCheck: Check = {
  id: "units",
  async run({ balancer }) {
    if (existsSync(PREVIOUS_RELEASE_DROP_IN))
      return failed(
        "the balancer runs the release before the installed one, which could not start",
        "Correct what journalctl -u kubemoor-balancer shows and run kubemoor adopt node, or install another release.",
      );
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
