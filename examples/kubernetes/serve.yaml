# Replicas that only read. One that would have to compile exits with status 123.
apiVersion: apps/v1
kind: Deployment
metadata: {name: smollm}
spec:
  replicas: 3
  selector: {matchLabels: {app: smollm}}
  template:
    metadata: {labels: {app: smollm}}
    spec:
      containers:
        - name: server
          image: vllm-warmstart:0.1.0
          command: [warmstart, run, --error-on-compile, --offline, --read-only, --]
          args: [vllm, serve, HuggingFaceTB/SmolLM2-135M-Instruct]
          ports: [{containerPort: 8000}]
          readinessProbe: {httpGet: {path: /health, port: 8000}, periodSeconds: 2}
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
            - {name: shared, mountPath: /mnt, readOnly: true}
            - {name: memory, mountPath: /dev/shm}
            - {name: work, mountPath: /tmp}
      volumes:
        - {name: shared, persistentVolumeClaim: {claimName: warmstart}}
        - {name: memory, emptyDir: {medium: Memory}}
        - {name: work, emptyDir: {}}
