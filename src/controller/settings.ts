import type { Endpoint } from "../base/address.js";
import { MINUTE, SECOND } from "../base/time/clock.js";
import * as kinds from "../config/kinds.js";
import type { SettingsTable } from "../config/settings.js";
import { type Access, ACCESS_SETTINGS, OPTIONAL_STATE_DIR_SETTING } from "../kube/settings.js";

export interface ControllerSettings extends Access {
  readonly stateDir: string | undefined;
  readonly allowedSubnets: readonly string[];
  readonly replicaInterval: number;
  readonly leaseDuration: number;
  readonly controllerListen: Endpoint | undefined;
}

export const CONTROLLER_CONFIG_KIND = "ControllerConfiguration";
export const CONTROLLER_LEASE = { namespace: "kube-system", name: "kubemoor-controller" };
const CONTROLLER_PORT = 7449;

export const CONTROLLER_SETTINGS: SettingsTable<ControllerSettings> = {
  ...ACCESS_SETTINGS,
  stateDir: OPTIONAL_STATE_DIR_SETTING,
  allowedSubnets: {
    kind: kinds.subnets,
    default: "",
    help: "where a node's internal addresses must be; without it, anywhere",
  },
  replicaInterval: {
    kind: kinds.duration(SECOND, 60 * MINUTE),
    default: "15s",
    help: "the pause between two comparisons of the replicas",
  },
  leaseDuration: {
    kind: kinds.duration(2 * SECOND, 10 * MINUTE),
    default: "15s",
    help: "how long the others wait after the leader dies",
  },
  controllerListen: {
    kind: kinds.optionalListener(CONTROLLER_PORT),
    default: `127.0.0.1:${CONTROLLER_PORT}`,
    help: "the address of /healthz, /readyz and /metrics, or off",
  },
};
