{{- $tag := print .Release.Namespace "." .Release.Name }}
{{- range .Values.nodeKinds }}
{{- $pod := dict "root" $ "role" "compile" "kind" . }}
---
# Downloads the models, compiles, and proves the snapshot. If it fails, no replica is touched.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "warmstart.name" $pod }}
  labels: {{- include "warmstart.labels" $pod | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation # a Job cannot be changed
spec:
  backoffLimit: 1
  activeDeadlineSeconds: {{ int $.Values.compile.deadlineSeconds }}
  ttlSecondsAfterFinished: 86400 # `helm uninstall` leaves hooks behind
  template:
    {{- include "warmstart.pod" $pod | nindent 4 }}
      restartPolicy: Never
      containers:
        - name: compile
          command: [warmstart, compile, --tag, {{ quote $tag }}, --]
          {{- include "warmstart.container" $pod | nindent 10 }}
{{- end }}
