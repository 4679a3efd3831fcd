# Scrape configurations for a Prometheus in the cluster. It needs to list and watch Nodes and pods.
scrape_configs:
  - job_name: kubemoor-balancer
    kubernetes_sd_configs:
      - role: node
    relabel_configs:
      - { source_labels: [__address__], regex: '(.+):\d+', replacement: "${1}:7447", target_label: __address__ }
      - { source_labels: [__address__], target_label: instance }
      - { source_labels: [__meta_kubernetes_node_name], target_label: node }
  - job_name: kubemoor-proxy
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - { role: pod, label: app.kubernetes.io/name=kubemoor-proxy }
    relabel_configs:
      - { source_labels: [__meta_kubernetes_pod_container_name], regex: proxy, action: keep }
      - {
          source_labels: [__meta_kubernetes_pod_ip],
          regex: "([^:]+)",
          replacement: "${1}:10249",
          target_label: __address__,
        }
      - {
          source_labels: [__meta_kubernetes_pod_ip],
          regex: "(.*:.*)",
          replacement: "[${1}]:10249",
          target_label: __address__,
        }
      - { source_labels: [__meta_kubernetes_pod_node_name], target_label: node }
  - job_name: kubemoor-controller
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - { role: pod, label: app.kubernetes.io/name=kubemoor-controller }
    relabel_configs:
      - { source_labels: [__meta_kubernetes_pod_container_name], regex: controller, action: keep }
      - {
          source_labels: [__meta_kubernetes_pod_ip],
          regex: "([^:]+)",
          replacement: "${1}:7449",
          target_label: __address__,
        }
      - {
          source_labels: [__meta_kubernetes_pod_ip],
          regex: "(.*:.*)",
          replacement: "[${1}]:7449",
          target_label: __address__,
        }
      - { source_labels: [__meta_kubernetes_pod_node_name], target_label: node }
