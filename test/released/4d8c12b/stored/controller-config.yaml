apiVersion: kubemoor.io/v1
kind: ControllerConfiguration
server: ["10.0.0.11:6443","api.example.test:443"]  # --server
kubeconfig: ["/etc/example/kubeconfig"]            # --kubeconfig
context: "example"                                 # --context
stateDir: "/var/lib/example"                       # --state-dir
allowedSubnets: ["10.0.0.0/24"]                    # --allowed-subnets
replicaInterval: "30s"                             # --replica-interval
leaseDuration: "20s"                               # --lease-duration
controllerListen: "0.0.0.0:8449"                   # --controller-listen
