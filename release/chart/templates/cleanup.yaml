{{- /* The proxy's rules outlive it, so this Job has them deleted before the DaemonSet is. */}}
{{- $daemonSet := printf "%s-proxy" (include "kubemoor.fullname" .) }}
{{- $hook := dict
  "helm.sh/hook" (.Values.proxy.enabled | ternary "pre-delete" "pre-upgrade,pre-rollback")
  "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "kubemoor.rbacPrefix" . }}-cleanup
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{ toJson $hook }}

{{- $grant := dict "root" . "subjects" (list "cleanup") "annotations" $hook }}
{{- include "kubemoor.grant" (merge (dict "name" "cleanup" "namespace" .Release.Namespace "rules" (printf `
- { apiGroups: [apps], resources: [daemonsets], resourceNames: [%s], verbs: [get, patch] }
- { apiGroups: [apps], resources: [controllerrevisions], verbs: [list] }
- { apiGroups: [""], resources: [pods], verbs: [list, delete] }
` $daemonSet)) $grant) }}

{{- /* A node that is down halts a DaemonSet's rollout, so the Job finds such nodes, and replaces the others' pods itself. */}}
{{- include "kubemoor.grant" (merge (dict "name" "cleanup-nodes" "rules" `
- { apiGroups: [""], resources: [nodes], verbs: [list] }
- { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list] }
`) $grant) }}

{{- include "kubemoor.grant" (merge (dict "name" "kube-proxy-reader" "namespace" "kube-system" "rules" `
- { apiGroups: [""], resources: [pods], verbs: [list] }
`) $grant) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "kubemoor.metadata" (list . "cleanup") | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1" "helm.sh/hook-output-log-policy" "hook-failed") $hook | toJson }}
spec:
  backoffLimit: 0
  template:
    spec:
      {{- include "kubemoor.bootstrapPod" . | nindent 6 }}
      serviceAccountName: {{ include "kubemoor.rbacPrefix" . }}-cleanup
      restartPolicy: Never
      {{- include "kubemoor.nodeSelector" .Values.proxy.nodeSelector | nindent 6 }}
      {{- include "kubemoor.controlPlaneTolerations" . | nindent 6 }}
      containers:
        - name: cleanup
          image: {{ include "kubemoor.image" . }}
          command: [kubemoor, cleanup, proxy]
          args:
            - --daemonset={{ .Release.Namespace }}/{{ $daemonSet }}
            {{ include "kubemoor.listFlag" (list "--server" .Values.servers) }}
          resources:
            requests: { cpu: 10m, memory: 64Mi }
          {{- include "kubemoor.unprivileged" . | nindent 10 }}
