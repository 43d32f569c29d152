# The Volume store, in the directory that both nodes share.
apiVersion: v1
kind: PersistentVolume
metadata: {name: slackwater-checkpoints}
spec:
  accessModes: [ReadWriteMany]
  capacity: {storage: 100Gi}
  claimRef: {name: slackwater-checkpoints, namespace: slackwater-system}
  hostPath: {path: /mnt/shared/checkpoints, type: DirectoryOrCreate}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: slackwater-checkpoints, namespace: slackwater-system}
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 100Gi}}
  storageClassName: ""
  volumeName: slackwater-checkpoints
