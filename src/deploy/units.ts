// Writes the balancer's systemd units.

export const SOCKET_UNIT = "kubemoor-balancer.socket";
export const SERVICE_UNIT = "kubemoor-balancer.service";
export const BALANCER_UNITS = [SOCKET_UNIT, SERVICE_UNIT];

/** A wrong setting exits with 2, a shell that cannot run Node with 126 or 127, and systemd with 203 if it finds no kubemoor. */
const CANNOT_START = [2, 126, 127, 203];

export function balancerSocket(listen: string): string {
  return `[Unit]
Description=kubemoor balancer's port, held open across its restarts

[Socket]
ListenStream=${listen}
Backlog=4096

[Install]
WantedBy=sockets.target
`;
}

/** `args` hold only checked addresses and paths, in which % is the one character that systemd would act on. */
export function balancerService(args: readonly string[], servesClusterIp: boolean): string {
  // The balancer needs these to write the ClusterIP's rule, and to end pods' connections to a failed replica from inside their namespaces.
  const capabilities = servesClusterIp ? "CAP_NET_ADMIN CAP_SYS_ADMIN CAP_SYS_PTRACE" : "";
  return `[Unit]
Description=kubemoor balancer
Requires=${SOCKET_UNIT}
After=${SOCKET_UNIT} network.target
# This also makes it stop after the kubelet.
Before=kubelet.service
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart=kubemoor balancer ${args.join(" ").replaceAll("%", "%%")}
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
StateDirectory=kubemoor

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
RestrictNamespaces=${servesClusterIp ? "net" : "yes"}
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
