{{/* The longest suffix must still fit in a label's 63 characters. */}}
{{- define "kubemoor.fullname" -}}
{{- $usual := contains "kubemoor" .Release.Name | ternary .Release.Name (printf "%s-kubemoor" .Release.Name) -}}
{{- .Values.fullnameOverride | default $usual | replace "." "-" | trunc 45 | trimSuffix "-" -}}
{{- end }}

{{/* Accounts and roles have names of their own, since kubemoor adopt cluster has made kubemoor-proxy and the like. */}}
{{- define "kubemoor.rbacPrefix" -}}
{{ include "kubemoor.fullname" . }}-chart
{{- end }}

{{/* Takes the root and a part's name. kubemoor's commands find the workloads by the first label. */}}
{{- define "kubemoor.selector" -}}
app.kubernetes.io/name: kubemoor-{{ index . 1 }}
app.kubernetes.io/part-of: kubemoor
app.kubernetes.io/instance: {{ (index . 0).Release.Name | quote }}
{{- end }}

{{/* Takes the root and a part's name. */}}
{{- define "kubemoor.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "kubemoor.fullname" $root }}-{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "kubemoor.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: Helm
{{- end }}

{{- define "kubemoor.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}

{{/* Takes a flag and a list, and gives one item of args unless the list is empty. */}}
{{- define "kubemoor.listFlag" -}}
{{- if index . 1 }}- {{ printf "%s=%s" (index . 0) (join "," (index . 1)) | quote }}{{ end }}
{{- end }}

{{- define "kubemoor.exposesMetrics" -}}
{{- if or .Values.monitoring.exposeMetrics .Values.monitoring.monitors }}true{{ end }}
{{- end }}

{{/* With these fields a pod can start before the pod network, DNS and the ClusterIP work. */}}
{{- define "kubemoor.bootstrapPod" -}}
hostNetwork: true
dnsPolicy: Default
enableServiceLinks: false
terminationGracePeriodSeconds: 5
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "kubemoor.nodeSelector" -}}
nodeSelector: {{ merge (dict) . (dict "kubernetes.io/os" "linux") | toJson }}
{{- end }}

{{- define "kubemoor.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
  seccompProfile: { type: RuntimeDefault }
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
{{- end }}

{{- define "kubemoor.controlPlaneTolerations" -}}
tolerations:
  - { key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule }
  - { key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule }
  - { key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule }
{{- end }}

{{/* Gives a role and its binding. Without a namespace, they are cluster-wide. The subjects are the chart's accounts, and "nodes". */}}
{{- define "kubemoor.grant" -}}
{{- $prefix := include "kubemoor.rbacPrefix" .root }}
{{- $kind := .namespace | empty | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" (printf "%s-%s" $prefix .name) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
{{- with .annotations }}{{ $_ := set $metadata "annotations" . }}{{ end }}
{{- if .rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules: {{ .rules | trim | nindent 2 }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .role | default $metadata.name | quote }} }
subjects:
{{- range .subjects }}
{{- if eq . "nodes" }}
  - { apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes" }
{{- else }}
  - { kind: ServiceAccount, name: {{ $prefix }}-{{ . }}, namespace: {{ $.root.Release.Namespace | quote }} }
{{- end }}
{{- end }}
{{- end }}
