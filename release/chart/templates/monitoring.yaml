{{- define "kubemoor.monitoringMetadata" -}}
{{- $metadata := include "kubemoor.metadata" . | fromYaml -}}
{{- toYaml (merge (dict "labels" (deepCopy (index . 0).Values.monitoring.labels)) $metadata) -}}
{{- end }}

{{- if .Values.monitoring.monitors }}
{{- range $part := list "proxy" "controller" }}
{{- if (index $.Values $part).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "kubemoor.monitoringMetadata" (list $ $part) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "kubemoor.selector" (list $ $part) | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - { sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node }
{{- end }}
{{- end }}
---
# The balancers are not pods.
apiVersion: monitoring.coreos.com/v1alpha1
kind: ScrapeConfig
metadata:
  {{- include "kubemoor.monitoringMetadata" (list . "balancer") | nindent 2 }}
spec:
  kubernetesSDConfigs:
    - role: Node
  relabelings:
    - sourceLabels: [__address__]
      regex: '(.+):\d+'
      replacement: "${1}:{{ .Values.monitoring.balancerPort }}"
      targetLabel: __address__
    - { sourceLabels: [__address__], targetLabel: instance }
    - { sourceLabels: [__meta_kubernetes_node_name], targetLabel: node }
{{- end }}

{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "kubemoor.monitoringMetadata" (list . "alerts") | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "kubemoor.metadata" (list . "dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  kubemoor.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
