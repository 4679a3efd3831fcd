apiVersion: kubemoor.io/v1
kind: ProxyConfiguration
server: ["10.0.0.11:6443","api.example.test:443"]  # --server
kubeconfig: ["/etc/example/kubeconfig"]            # --kubeconfig
context: "example"                                 # --context
nodeName: "example"                                # --node-name
stateDir: "/var/lib/example"                       # --state-dir
clusterCidr: ["10.244.0.0/16","fd44::/16"]         # --cluster-cidr
detectLocalMode: "BridgeInterface"                 # --detect-local-mode
podBridgeInterface: "cni0"                         # --pod-bridge-interface
podInterfaceNamePrefix: "veth"                     # --pod-interface-name-prefix
masqueradeAll: true                                # --masquerade-all
masqueradeBit: 13                                  # --masquerade-bit
nodeportAddresses: ["10.0.0.0/24"]                 # --nodeport-addresses
bindAddress: "10.0.0.21"                           # --bind-address
healthzBindAddress: "0.0.0.0:11256"                # --healthz-bind-address
metricsBindAddress: "0.0.0.0:11249"                # --metrics-bind-address
proxyAdminListen: "127.0.0.1:8448"                 # --proxy-admin-listen
conntrackMaxPerCore: 1024                          # --conntrack-max-per-core
conntrackMin: 4096                                 # --conntrack-min
conntrackTcpTimeoutEstablished: "12h"              # --conntrack-tcp-timeout-established
conntrackTcpTimeoutCloseWait: "30m"                # --conntrack-tcp-timeout-close-wait
conntrackTcpBeLiberal: true                        # --conntrack-tcp-be-liberal
conntrackUdpTimeout: "45s"                         # --conntrack-udp-timeout
conntrackUdpTimeoutStream: "3m"                    # --conntrack-udp-timeout-stream
oomScoreAdj: -500                                  # --oom-score-adj
