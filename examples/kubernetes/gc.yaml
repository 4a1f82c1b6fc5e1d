# Keeps the store small. Read-only replicas cannot record their use, so this goes by size:
# leave room for all that you serve, or `warmstart pin` it.
apiVersion: batch/v1
kind: CronJob
metadata: {name: warmstart-gc}
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: gc
              image: vllm-warmstart:0.1.0
              command: [warmstart, gc, --max-size, 50GB]
              envFrom: [{configMapRef: {name: warmstart}}]
              securityContext:
                runAsNonRoot: true
                runAsUser: 2000
                runAsGroup: 0
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              volumeMounts: [{name: shared, mountPath: /mnt}]
          volumes: [{name: shared, persistentVolumeClaim: {claimName: warmstart}}]
