import { BALANCER_UNITS, PREVIOUS_RELEASE_DROP_IN } from "../../deploy/units.js";
import { type Check, failed, ok, todo } from "../check.js";

export const unitsCheck: Check = {
  id: "units",
  run({ node }) {
    if (node.balancer.state === "stuck")
      return failed(node.balancer.reason, "Run systemctl restart kubemoor-balancer.");
    if (node.files.has(PREVIOUS_RELEASE_DROP_IN))
      return failed(
        "the balancer runs the release before the installed one, which could not start",
        "Correct what journalctl -u kubemoor-balancer shows and run kubemoor adopt node, or install another release.",
      );
    const installed = BALANCER_UNITS.filter((name) => node.unit(name).path);
    if (installed.length === 0) return ok("the balancer has no systemd unit here that needs to be enabled");
    const disabled = installed.filter((name) => !node.unit(name).isEnabled);
    if (disabled.length === 0) return ok(`${installed.join(" and ")} will start at boot`);
    const detail = `${disabled.join(" and ")} will not start at boot`;
    return node.balancer.status
      ? failed(detail, `Run systemctl enable ${disabled.join(" ")}.`)
      : todo(detail, "Run kubemoor adopt node.");
  },
};
