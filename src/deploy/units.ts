// Writes the balancer's systemd units.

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
Requires=kubemoor-balancer.socket
After=kubemoor-balancer.socket network.target
# This also makes it stop after the kubelet.
Before=kubelet.service
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart=/usr/bin/env kubemoor balancer ${args.join(" ").replaceAll("%", "%%")}
Restart=always
RestartSec=100ms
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
