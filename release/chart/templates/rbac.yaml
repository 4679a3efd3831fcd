{{- range list "proxy" "controller" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "kubemoor.rbacPrefix" $ }}-{{ . }}
  namespace: {{ $.Release.Namespace | quote }}
{{- end }}

{{- include "kubemoor.grant" (dict "root" . "name" "proxy" "subjects" (list "proxy") "role" "system:node-proxier") }}

{{- /* The controller can never delete a Node. */}}
{{- include "kubemoor.grant" (dict "root" . "name" "controller" "subjects" (list "controller") "rules" `
- { apiGroups: [""], resources: [nodes], verbs: [list, watch, patch] }
- { apiGroups: [""], resources: [nodes/status], verbs: [patch] }
- { apiGroups: [""], resources: [pods], verbs: [list] }
- { apiGroups: [kubemoor.io], resources: [nodeinventories], verbs: [list, watch] }
- { apiGroups: [kubemoor.io], resources: [apiserverreplicas], verbs: [list, create, patch, delete] }
- { apiGroups: [kubemoor.io], resources: [controlplanes], verbs: [get, create] }
- { apiGroups: [kubemoor.io], resources: [apiserverreplicas/status, controlplanes/status], verbs: [update] }
- { apiGroups: [""], resources: [services], verbs: [list] }
- { apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get] }
- { apiGroups: [networking.k8s.io], resources: [ipaddresses, servicecidrs], verbs: [list] }
- { apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list] }
- { nonResourceURLs: [/metrics, /flagz, /openid/v1/jwks], verbs: [get] }
`) }}

{{- include "kubemoor.grant" (dict "root" . "name" "controller" "namespace" "default" "subjects" (list "controller") "rules" `
- { apiGroups: [events.k8s.io], resources: [events], verbs: [create] }
- { apiGroups: [""], resources: [events], verbs: [list] }
- { apiGroups: [""], resources: [endpoints], resourceNames: [kubernetes], verbs: [get] }
`) }}

{{- /* The apiservers' own Leases are in kube-system. So is the controller's, so that a cluster has one leader however it was installed. */}}
{{- include "kubemoor.grant" (dict "root" . "name" "controller" "namespace" "kube-system" "subjects" (list "controller") "rules" `
- { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, create] }
- { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kubemoor-controller], verbs: [get, update] }
`) }}

{{- /* The balancers read the rest with their kubelet's credentials. */}}
{{- include "kubemoor.grant" (dict "root" . "name" "drain-reader" "subjects" (list "nodes" "proxy" "controller") "rules" `
- { apiGroups: [kubemoor.io], resources: [apiserverreplicas], verbs: [list, watch] }
`) }}

{{- include "kubemoor.grant" (dict "root" . "name" "discovery" "namespace" "default" "subjects" (list "nodes" "controller") "rules" `
- { apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [list] }
`) }}

{{- include "kubemoor.grant" (dict "root" . "name" "fleet-size" "namespace" "kube-node-lease" "subjects" (list "nodes") "rules" `
- { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list] }
`) }}

{{- include "kubemoor.grant" (dict "root" . "name" "leader-reader" "namespace" "kube-system" "subjects" (list "nodes") "rules" `
- { apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kubemoor-controller], verbs: [get] }
`) }}
