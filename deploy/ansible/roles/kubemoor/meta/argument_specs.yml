---
argument_specs:
  main:
    short_description: Adopt, revert, upgrade or reboot a Kubernetes node
    options:
      kubemoor_state:
        description: The last two are for control-plane nodes, and need a play that takes one node at a time.
        choices: [adopted, reverted, upgraded, rebooted]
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
      kubemoor_kubernetes_version:
        description: The release that an upgrade goes to, such as v1.34.3.
      kubemoor_install_kubeadm:
        description: A line of shell that installs that release's kubeadm, before the node's upgrade.
      kubemoor_install_kubelet:
        description: A line of shell that installs that release's kubelet, after the node's upgrade.
