---
argument_specs:
  main:
    short_description: Adopt or revert a Kubernetes node
    options:
      kubemoor_state:
        description: Whether the node uses its balancer.
        choices: [adopted, reverted]
      kubemoor_packages:
        description: A folder on the control machine with one release's .deb and .rpm files. Without it, nothing is installed.
      kubemoor_kubespray:
        description: Take the port of Kubespray's nginx, and change no kubeconfig or certificate.
        type: bool
      kubemoor_servers:
        description: The apiservers. A node that has joined finds them by itself.
        type: list
        elements: str
      kubemoor_listen:
        description: The balancer's address, if not 127.0.0.1:7445.
      kubemoor_metrics_listen:
        description: Where the balancer serves its metrics, such as 0.0.0.0:7447.
