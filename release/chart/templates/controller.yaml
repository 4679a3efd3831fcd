{{- if .Values.controller.enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kubemoor.metadata" (list . "controller") | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "kubemoor.selector" (list . "controller") | nindent 6 }}
  replicas: {{ .Values.controller.replicas }}
  # Two pods on one node would need the same port. On a lone node, one pod is always Pending.
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 2 }
  template:
    metadata:
      labels:
        {{- include "kubemoor.selector" (list . "controller") | nindent 8 }}
    spec:
      {{- include "kubemoor.bootstrapPod" . | nindent 6 }}
      serviceAccountName: {{ include "kubemoor.rbacPrefix" . }}-controller
      priorityClassName: system-cluster-critical
      {{- include "kubemoor.nodeSelector" .Values.controller.nodeSelector | nindent 6 }}
      {{- include "kubemoor.controlPlaneTolerations" . | nindent 6 }}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - { key: node-role.kubernetes.io/control-plane, operator: Exists }
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "kubemoor.selector" (list . "controller") | nindent 18 }}
      containers:
        - name: controller
          image: {{ include "kubemoor.image" . }}
          command: [kubemoor, controller]
          args:
            {{ include "kubemoor.listFlag" (list "--server" .Values.servers) }}
            {{ include "kubemoor.listFlag" (list "--allowed-subnets" .Values.controller.allowedSubnets) }}
            {{- if include "kubemoor.exposesMetrics" . }}
            - --controller-listen=0.0.0.0:7449
            {{- end }}
            {{- range .Values.controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
            - --state-dir=/var/lib/kubemoor
          {{- if .Values.monitoring.monitors }}
          ports:
            - { name: metrics, containerPort: 7449 }
          {{- end }}
          resources: {{ toJson .Values.controller.resources }}
          {{- include "kubemoor.unprivileged" . | nindent 10 }}
          readinessProbe:
            httpGet: { host: 127.0.0.1, port: 7449, path: /readyz }
            periodSeconds: 5
            failureThreshold: 3
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { host: 127.0.0.1, port: 7449, path: /healthz }
            periodSeconds: 30
            failureThreshold: 3
            timeoutSeconds: 5
          volumeMounts:
            - { name: state, mountPath: /var/lib/kubemoor }
      volumes:
        - { name: state, emptyDir: {} }
{{- end }}
