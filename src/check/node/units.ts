import { NODE_CONFIG_PATH } from "../../balancer/settings.js";
import { BALANCER_STATUS } from "../../balancer/status.js";
import { BALANCER_UNITS, PREVIOUS_RELEASE, SERVICE_UNIT, SHUTDOWN_UNIT } from "../../deploy/units.js";
import type { ObservedNode } from "../../inspect/node/node.js";
import { type Check, type CheckResult, failed, ok, todo } from "../check.js";

export const unitsCheck: Check = {
  id: "units",
  run({ node }) {
    if (node.balancer.state === "stuck") return failed(node.balancer.reason, BALANCER_STATUS.stuckRemedy);
    if (node.files.has(PREVIOUS_RELEASE))
      return failed(
        "the package's last upgrade failed, so kubemoor runs the release before the installed one",
        "Install another release, or correct what the upgrade reported and install that package again.",
      );
    if (node.settings.configError)
      return failed(`the balancer cannot start: ${node.settings.configError}`, "Correct that file.");
    const installed = BALANCER_UNITS.filter((name) => node.unit(name).path);
    if (installed.length === 0) return ok("the balancer has no systemd unit here that needs to be enabled");
    const disabled = installed.filter((name) => !node.unit(name).isEnabled);
    if (disabled.length === 0)
      return whyItCannotStart(node) ?? whyShutdownIsAbrupt(node) ?? ok(`${installed.join(" and ")} will start at boot`);
    const detail = `${disabled.join(" and ")} will not start at boot`;
    return node.balancer.status
      ? failed(detail, `Run systemctl enable ${disabled.join(" ")}.`)
      : todo(detail, "Run kubemoor adopt node.");
  },
};

/** Every row that fails for want of the balancer gives this one next step. */
export function remedyForSilentBalancer(node: ObservedNode): string {
  if (node.balancer.state === "stuck") return BALANCER_STATUS.stuckRemedy;
  if (node.settings.configError)
    return "Correct the balancer's config file, and run systemctl start kubemoor-balancer.";
  return node.unit(SERVICE_UNIT).isEnabled
    ? "Run systemctl start kubemoor-balancer, and if that fails, kubemoor adopt node."
    : "Run kubemoor adopt node.";
}

/** A balancer that runs has read its program and its file long ago. */
function whyItCannotStart(node: ObservedNode): CheckResult | undefined {
  const { path } = node.unit(SERVICE_UNIT);
  const command = /^ExecStart=(.*)/m.exec(node.files.text(path ?? "") ?? "")?.[1] ?? "";
  if (command.startsWith("kubemoor ") && !node.hasKubemoor)
    return failed(
      `${SERVICE_UNIT} cannot start again, since systemd would not find kubemoor`,
      "Put kubemoor, or a link to it, in /usr/local/bin.",
    );
  return command.includes(NODE_CONFIG_PATH) && !node.files.has(NODE_CONFIG_PATH)
    ? failed(`${SERVICE_UNIT} cannot start again, since ${NODE_CONFIG_PATH} is missing`, "Run kubemoor adopt node.")
    : undefined;
}

function whyShutdownIsAbrupt(node: ObservedNode): CheckResult | undefined {
  const { isEnabled, isStopped } = node.unit(SHUTDOWN_UNIT);
  if (!node.apiserver || (isEnabled && !isStopped)) return undefined;
  return todo(
    `without ${SHUTDOWN_UNIT}, a reboot of this node fails its apiserver's requests`,
    "Run kubemoor adopt node.",
  );
}
