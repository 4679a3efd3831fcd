apiVersion: kubemoor.io/v1
kind: BalancerConfiguration
server: ["10.0.0.11:6443","api.example.test:443"]  # --server
kubeconfig: ["/etc/example/kubeconfig"]            # --kubeconfig
context: "example"                                 # --context
listen: ["127.0.0.1:8445"]                         # --listen
serviceIp: "10.96.0.1"                             # --service-ip
serviceIpLease: "2m"                               # --service-ip-lease
adminListen: "127.0.0.1:8446"                      # --admin-listen
metricsListen: "0.0.0.0:8447"                      # --metrics-listen
stateDir: "/var/lib/example"                       # --state-dir
maxConnections: 500                                # --max-connections
rebalance: false                                   # --rebalance
rebalanceInterval: "20s"                           # --rebalance-interval
returnWindow: "10m"                                # --return-window
