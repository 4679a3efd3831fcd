// Writes the balancer's systemd units, and the one that takes a control-plane node through a shutdown.
import { BALANCER_SETTINGS, type BalancerSettings } from "../balancer/settings.js";
import { formatEndpoint, isLoopback, isWildcard } from "../base/address.js";

export const SOCKET_UNIT = "kubemoor-balancer.socket";
export const SERVICE_UNIT = "kubemoor-balancer.service";
export const BALANCER_UNITS = [SOCKET_UNIT, SERVICE_UNIT];
export const KUBELET_UNIT = "kubelet.service";
export const SHUTDOWN_UNIT = "kubemoor-shutdown.service";
export const KUBERNETES_DIR = "/etc/kubernetes";
export const UNITS_DIR = "/etc/systemd/system";
/** A package's upgrade leaves this when the new release cannot start. /usr/bin/kubemoor then runs it for every command. */
export const PREVIOUS_RELEASE = "/usr/lib/kubemoor.previous/kubemoor";

/** A wrong setting exits with 2, a shell that cannot run Node.js with 126 or 127, and systemd with 203 if it finds no kubemoor. */
const CANNOT_START = [2, 126, 127, 203];

/** Of the default addresses, the socket unit has only 127.0.0.1. One is always on loopback, which a cluster's endpoint names. */
export function socketAddresses({ listen }: Pick<BalancerSettings, "listen">): string[] {
  const addresses = listen.map(formatEndpoint);
  if (addresses.join() === BALANCER_SETTINGS.listen.default) return addresses.slice(0, 1);
  const hasLoopback = listen.some(({ host }) => isLoopback(host) || isWildcard(host));
  return hasLoopback ? addresses : [`127.0.0.1:${listen[0]?.port}`, ...addresses];
}

/** With FreeBind, the socket opens although the host lacks an address: early in a boot, or [::1] where IPv6 is off. */
export function listenLines(addresses: readonly string[]): string {
  const lines = addresses.map((address) => `ListenStream=${address}\n`).join("");
  return addresses.every((address) => address.startsWith("127.")) ? lines : `${lines}FreeBind=yes\n`;
}

/** Returns the lines that let a service write to `stateDir`. StateDirectory takes only a folder under /var/lib. */
export function stateLines(stateDir: string): string {
  return stateDir.startsWith("/var/lib/")
    ? `StateDirectory=${stateDir.slice("/var/lib/".length)}`
    : `ExecStartPre=+/bin/mkdir -p ${stateDir}\nReadWritePaths=-${stateDir}`;
}

export function balancerSocket(addresses: readonly string[]): string {
  return `[Unit]
Description=kubemoor balancer's port, held open across its restarts

[Socket]
${listenLines(addresses)}Backlog=4096

[Install]
WantedBy=sockets.target
`;
}

interface ServiceOptions {
  readonly servesClusterIp: boolean;
  readonly program?: string;
  readonly stateDir?: string;
}

/** `args` hold only checked addresses and paths, in which % is the one character that systemd would act on. */
export function balancerService(args: readonly string[], options: ServiceOptions): string {
  const { servesClusterIp, program = "kubemoor", stateDir = BALANCER_SETTINGS.stateDir.default } = options;
  // CAP_NET_ADMIN is for writing the ClusterIP's rule, and for resetting pods' connections to a failed replica.
  const capabilities = servesClusterIp ? "CAP_NET_ADMIN" : "";
  return `[Unit]
Description=kubemoor balancer
Requires=${SOCKET_UNIT}
After=${SOCKET_UNIT} network.target
# This also makes it stop after the kubelet.
Before=kubelet.service
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart=${program} balancer ${args.join(" ").replaceAll("%", "%%")}
SyslogIdentifier=kubemoor
Restart=always
RestartSec=100ms
# A restart cures neither a wrong setting nor a missing program. The port is then closed, so that clients do not hang.
RestartPreventExitStatus=${CANNOT_START.join(" ")}
ExecStopPost=+/bin/sh -c 'case "$$EXIT_STATUS" in ${CANNOT_START.join("|")}) systemctl --no-block stop ${SOCKET_UNIT} ;; esac'
# A Node is NotReady 40 s after its Lease was renewed, which may have been 10 s before the balancer stopped.
WatchdogSec=15s
# A stopped process acts on no other signal.
WatchdogSignal=SIGKILL
TimeoutStopSec=5s
CPUWeight=1000
LimitNOFILE=8192
OOMScoreAdjust=-999
${stateLines(stateDir)}

# It is root only because the kubelet's key is readable by root alone.
CapabilityBoundingSet=${capabilities}
NoNewPrivileges=yes
ProtectSystem=strict
ProtectHome=yes
PrivateTmp=yes
PrivateDevices=yes
ProtectClock=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
LockPersonality=yes
RestrictAddressFamilies=AF_INET AF_INET6 AF_NETLINK AF_UNIX
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM
UMask=0077

[Install]
WantedBy=multi-user.target
`;
}

/** `after` are the units that must still run while the node leaves. */
export function shutdownService(kubernetesDir: string, after: readonly string[]): string {
  const flag = kubernetesDir === KUBERNETES_DIR ? "" : ` --kubernetes-dir=${kubernetesDir.replaceAll("%", "%%")}`;
  return `[Unit]
Description=kubemoor moves this apiserver's clients away at a shutdown
# Units stop in the reverse order. The container runtime stays, since a container whose log is not read would block.
After=network-online.target containerd.service crio.service ${after.join(" ")}
# The kubelet goes first, or it would start the apiserver again.
Before=${KUBELET_UNIT}
StartLimitIntervalSec=0

[Service]
ExecStart=kubemoor hook boot${flag}
ExecStop=kubemoor hook shutdown${flag}
SyslogIdentifier=kubemoor
RemainAfterExit=yes
Restart=on-failure
RestartSec=5s
# With the 3 s that the virtual address and the balancer may each take, a shutdown is at most 30 s longer.
TimeoutStopSec=23s

[Install]
WantedBy=multi-user.target
`;
}
