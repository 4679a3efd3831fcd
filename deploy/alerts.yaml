# Prometheus alert rules. For the Prometheus Operator, put `groups` under a PrometheusRule's `spec`.
groups:
  - name: kubemoor
    rules:
      - alert: KubemoorTrafficAtRisk
        expr: time() - kubemoor_problem_since_seconds{affects_traffic="true"} > 120
        labels: { severity: critical }
        annotations:
          summary: "Traffic on {{ $labels.instance }} may be wrong, because of a problem with {{ $labels.topic }}. See kubemoor status there."
  - name: kubemoor-balancer
    rules:
      - alert: KubemoorNoApiserver
        expr: kubemoor_ready == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} reaches no apiserver. See kubemoor status there."
      - alert: KubemoorReplicaOut
        expr: count by (address) (kubemoor_replica_state{state=~"down|stopped|untrusted|unready|unauthorized|unproven|foreign"} == 1) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} nodes cannot use the apiserver at {{ $labels.address }}."
      - alert: KubemoorCertificateExpiring
        expr: (max by (address) (kubemoor_replica_certificate_expiry_timestamp_seconds) - time()) / 86400 < 30
        labels: { severity: warning }
        annotations:
          summary: 'The certificate of the apiserver at {{ $labels.address }} has {{ printf "%.0f" $value }} days left. Run kubeadm certs renew on its node.'
      - alert: KubemoorRefusingConnections
        expr: rate(kubemoor_connections_refused_total{reason!="unreachable"}[5m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The balancer on {{ $labels.instance }} is out of connections or descriptors."
      - alert: KubemoorClusterIPRuleMissing
        expr: kubemoor_service_ip_active == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot keep the kubernetes ClusterIP's rule."
  - name: kubemoor-proxy
    rules:
      - alert: KubemoorProxyStuck
        expr: kubeproxy_sync_proxy_rules_last_queued_timestamp_seconds - kubeproxy_sync_proxy_rules_last_timestamp_seconds > 60
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The rules on {{ $labels.instance }} are behind the API."
      - alert: KubemoorProxyFailing
        expr: rate(kubeproxy_sync_proxy_rules_nftables_sync_failures_total[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The kernel refuses the proxy's rules on {{ $labels.instance }}."
      - alert: KubemoorServiceSkipped
        expr: max(kubemoor_proxy_skipped_services) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Parts of {{ $value }} Services are not served. See kubemoor status on any node."
  - name: kubemoor-controller
    rules:
      - alert: KubemoorControllerHasNoLeader
        expr: max(kubemoor_controller_leader) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: No controller leads, so new Nodes stay tainted.
      - alert: KubemoorNodeAddressRefused
        expr: kubemoor_controller_nodes{reason!="Assigned"} > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} Nodes have AddressesAssigned false, for {{ $labels.reason }}."
      - alert: KubemoorReplicasDiffer
        expr: kubemoor_control_plane_condition{reason="Differs"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.type }} is false. See kubemoor replicas."
      - alert: KubemoorReplicaContained
        expr: kubemoor_control_plane_replica_contained == 1
        labels: { severity: warning }
        annotations:
          summary: "The controller has drained {{ $labels.name }} for a finding on {{ $labels.topic }}. See kubemoor replicas."
      - alert: KubemoorReplicaLeftDrained
        expr: kubemoor_control_plane_replica{drained="true"} == 1
        for: 1d
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.name }} has been drained for a day."
