---
# meta/argument_specs.yml explains these.
kubemoor_state: adopted
kubemoor_packages: ""
kubemoor_kubespray: false
kubemoor_servers: []
kubemoor_listen: ""
kubemoor_metrics_listen: ""
kubemoor_kubernetes_version: ""
kubemoor_install_kubeadm: ""
kubemoor_install_kubelet: ""
