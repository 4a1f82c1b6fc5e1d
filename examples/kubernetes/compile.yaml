# Downloads the model, compiles, and proves the snapshot. Run it before each rollout.
# Its image, `args` and kind of node must be the Deployment's: on a mixed cluster, give both
# the same nodeSelector.
apiVersion: batch/v1
kind: Job
metadata: {name: warmstart-compile}
spec:
  backoffLimit: 1
  template:
    spec:
      restartPolicy: Never
      securityContext: {fsGroup: 0, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: compile
          image: vllm-warmstart:0.1.0
          command: [warmstart, compile, --]
          args: [vllm, serve, HuggingFaceTB/SmolLM2-135M-Instruct]
          envFrom: [{configMapRef: {name: warmstart}}]
          resources: {limits: {nvidia.com/gpu: 1}}
          securityContext:
            runAsNonRoot: true
            runAsUser: 2000
            runAsGroup: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: shared, mountPath: /mnt}
            - {name: memory, mountPath: /dev/shm}
            - {name: work, mountPath: /tmp}
      volumes:
        - {name: shared, persistentVolumeClaim: {claimName: warmstart}}
        - {name: memory, emptyDir: {medium: Memory}}
        - {name: work, emptyDir: {}}
