# What the other three have in common. For S3, set WARMSTART_STORE to its URL.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: warmstart}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 100Gi}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: warmstart}
data:
  WARMSTART_STORE: /mnt/store
  HF_HOME: /mnt/models
  HOME: /tmp
  USER: server # PyTorch asks for the user's name
