apiVersion: kubemoor.io/v1
kind: NodeIPConfiguration
server:
  - 10.77.0.11
subnet:
  - 10.77.0.0/24
  - "!10.77.0.2"
interface:
  - eth*
family:
  - ipv6
  - ipv4
vpn: false
slaac: false
settle: 1s
envFile: node-ip.env
stateDir: state
nodeName: example
kubeconfig:
  - kubeconfig
context: example
