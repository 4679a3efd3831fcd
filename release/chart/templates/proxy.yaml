{{/* Gives kube-proxy's settings, or the copy that the last revision took if its ConfigMap has since been deleted. */}}
{{- define "kubemoor.kubeProxyConfig" -}}
{{- $daemonSet := lookup "apps/v1" "DaemonSet" .Release.Namespace (printf "%s-proxy" (include "kubemoor.fullname" .)) -}}
{{- $copy := dig "spec" "template" "metadata" "annotations" "kubemoor.io/kube-proxy-config" "" $daemonSet -}}
{{- with dig "data" "config.conf" $copy (lookup "v1" "ConfigMap" "kube-system" "kube-proxy") -}}
{{- $config := fromYaml . -}}
{{- with $config.Error }}{{ fail (printf "config.conf of ConfigMap kube-system/kube-proxy cannot be read: %s" .) }}{{ end -}}
{{- /* The pod has its own name and credentials. */ -}}
{{- omit $config "clientConnection" "hostnameOverride" | toJson -}}
{{- end -}}
{{- end }}

{{- define "kubemoor.configMount" -}}
- { name: kube-proxy-config, mountPath: /etc/kube-proxy, readOnly: true }
{{- end }}

{{- define "kubemoor.proxyArgs" -}}
{{- if include "kubemoor.kubeProxyConfig" . }}
- --config=/etc/kube-proxy/config.conf
{{- end }}
{{ include "kubemoor.listFlag" (list "--server" .Values.servers) }}
{{ include "kubemoor.listFlag" (list "--cluster-cidr" .Values.proxy.clusterCidr) }}
{{- if include "kubemoor.exposesMetrics" . }}
- --metrics-bind-address=0.0.0.0:10249
{{- end }}
{{- range .Values.proxy.extraArgs }}
- {{ quote . }}
{{- end }}
- --oom-score-adj=0
{{- end }}

{{- if .Values.proxy.enabled }}
{{- with lookup "apps/v1" "DaemonSet" "kube-system" "kubemoor-proxy" }}
{{- if ne (dig "metadata" "labels" "app.kubernetes.io/instance" "" .) $.Release.Name }}
{{- fail "DaemonSet kube-system/kubemoor-proxy already runs the proxy. Delete it first, which leaves its rules serving, or set proxy.enabled=false" }}
{{- end }}
{{- end }}
{{- /* Every cluster has this Service, so without it Helm is reading none. */}}
{{- if not (or (lookup "v1" "Service" "default" "kubernetes") (regexMatch "(?m)^--nodeport-addresses=.*[^,[:space:]]" (join "\n" .Values.proxy.extraArgs))) }}
{{- fail "Helm is rendering without a cluster, so it cannot read ConfigMap kube-system/kube-proxy, and the proxy might open NodePorts that kube-proxy keeps closed. Put --nodeport-addresses, and any other setting of that ConfigMap, in proxy.extraArgs, as in --set 'proxy.extraArgs={--nodeport-addresses=primary}'. For a preview, use --dry-run=server" }}
{{- end }}
{{- $config := include "kubemoor.kubeProxyConfig" . }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "kubemoor.metadata" (list . "proxy") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "kubemoor.selector" (list . "proxy") | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 10% }
  template:
    metadata:
      labels:
        {{- include "kubemoor.selector" (list . "proxy") | nindent 8 }}
      {{- with $config }}
      # The pod reads this as a file. A change to it replaces the pods, which one to a ConfigMap would not.
      annotations:
        kubemoor.io/kube-proxy-config: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "kubemoor.bootstrapPod" . | nindent 6 }}
      serviceAccountName: {{ include "kubemoor.rbacPrefix" . }}-proxy
      priorityClassName: system-node-critical
      {{- include "kubemoor.nodeSelector" .Values.proxy.nodeSelector | nindent 6 }}
      tolerations:
        - operator: Exists
      # Only a privileged container may write sysctls, so this one does that and exits.
      initContainers:
        - name: sysctls
          image: {{ include "kubemoor.image" . }}
          command: [kubemoor, proxy]
          args:
            {{- include "kubemoor.proxyArgs" . | trim | nindent 12 }}
            - --init-only
          resources:
            requests: { cpu: 10m, memory: 64Mi }
          securityContext: { privileged: true, readOnlyRootFilesystem: true }
          {{- if $config }}
          volumeMounts:
            {{ include "kubemoor.configMount" . }}
          {{- end }}
      containers:
        - name: proxy
          image: {{ include "kubemoor.image" . }}
          command: [kubemoor, proxy]
          args:
            {{- include "kubemoor.proxyArgs" . | trim | nindent 12 }}
            - --node-name=$(NODE_NAME)
            - --state-dir=/var/lib/kubemoor
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: { fieldPath: spec.nodeName }
          {{- if .Values.monitoring.monitors }}
          ports:
            - { name: metrics, containerPort: 10249 }
          {{- end }}
          resources: {{ toJson .Values.proxy.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL], add: [NET_ADMIN] }
            seccompProfile: { type: RuntimeDefault }
            runAsUser: 0
          readinessProbe:
            httpGet: { host: 127.0.0.1, port: 7448, path: /readyz }
            periodSeconds: 5
            failureThreshold: 1
            timeoutSeconds: 5
          # This allows five minutes, since a restart would only begin a long first sync again.
          livenessProbe:
            httpGet: { host: 127.0.0.1, port: 7448, path: /livez }
            periodSeconds: 30
            failureThreshold: 10
            timeoutSeconds: 5
          volumeMounts:
            - { name: state, mountPath: /var/lib/kubemoor }
            {{- if $config }}
            {{ include "kubemoor.configMount" . }}
            {{- end }}
      volumes:
        - { name: state, emptyDir: {} }
        {{- if $config }}
        - name: kube-proxy-config
          downwardAPI:
            items:
              - { path: config.conf, fieldRef: { fieldPath: "metadata.annotations['kubemoor.io/kube-proxy-config']" } }
        {{- end }}
{{- end }}
