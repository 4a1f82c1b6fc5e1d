{{- $health := dict "path" .Values.healthPath "port" "http" | toJson }}
{{- $mode := .Values.serve.onCompile | default "error-until-ready" }}
{{- $names := list }}
{{- range .Values.nodeKinds }}
{{- if has .name $names }}{{ fail (printf "nodeKinds has %s twice" .name) }}{{ end }}
{{- $names = append $names .name }}
{{- $pod := dict "root" $ "role" "serve" "kind" . }}
---
# Replicas that only read. By default, one that would have to compile to start exits with status 123.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "warmstart.name" $pod }}
  labels: {{- include "warmstart.labels" $pod | nindent 4 }}
spec:
  {{- if hasKey . "replicas" }}
  replicas: {{ int .replicas }}
  {{- end }}
  strategy: {{ toJson $.Values.serve.strategy }}
  progressDeadlineSeconds: {{ add $.Values.serve.startupSeconds 600 }}
  selector:
    matchLabels: {{- include "warmstart.labels" $pod | nindent 6 }}
  template:
    {{- include "warmstart.pod" $pod | nindent 4 }}
      {{- if or $.Values.pull (not $.Values.claim) }}
      initContainers:
        - name: pull
          command: [warmstart, pull, --]
          {{- include "warmstart.container" $pod | nindent 10 }}
      {{- end }}
      containers:
        - name: server
          command: [warmstart, run, --on-compile, {{ $mode }}, --offline, --read-only, --]
          {{- include "warmstart.container" $pod | nindent 10 }}
          ports: [{name: http, containerPort: {{ int $.Values.port }}}]
          startupProbe:
            httpGet: {{ $health }}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: {{ int $.Values.serve.startupSeconds }}
          readinessProbe: {httpGet: {{ $health }}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {httpGet: {{ $health }}, timeoutSeconds: 10, failureThreshold: 6}
{{- end }}
{{- $all := dict "root" . "role" "serve" "kind" dict }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "warmstart.name" $all }}
  labels: {{- include "warmstart.labels" $all | nindent 4 }}
spec:
  type: {{ .Values.serve.serviceType }}
  selector: {{- include "warmstart.labels" $all | nindent 4 }}
  ports: [{name: http, port: {{ int .Values.port }}, targetPort: http}]
