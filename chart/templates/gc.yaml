{{- if .Values.gc.enabled }}
{{- $pod := dict "root" . "role" "gc" "kind" .Values.gc }}
# Keeps the store small, and in it the snapshots of the last revisions.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "warmstart.name" $pod }}
  labels: {{- include "warmstart.labels" $pod | nindent 4 }}
spec:
  schedule: {{ toJson .Values.gc.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      template:
        {{- include "warmstart.pod" $pod | nindent 8 }}
          restartPolicy: Never
          containers:
            - name: gc
              command:
                - warmstart
                - gc
                - --keep-last={{ int .Values.gc.keepLast }}
                {{- with .Values.gc.olderThan }}
                - {{ print "--older-than=" . | toJson }}
                {{- end }}
                {{- with .Values.gc.maxSize }}
                - {{ print "--max-size=" . | toJson }}
                {{- end }}
              {{- include "warmstart.container" $pod | nindent 14 }}
{{- end }}
