---
# A class, a claim and their Secret.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: gold
provisioner: scripted.example
parameters:
  tier: gold
  iops: 0300
  csi.storage.k8s.io/fstype: xfs
  csi.storage.k8s.io/provisioner-secret-name: admin
  csi.storage.k8s.io/provisioner-secret-namespace: storage
mountOptions:
  - noatime
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: orders}
spec:
  accessModes: [ReadWriteMany]
  storageClassName: gold
  resources:
    requests:
      storage: 1288490188800m
---
apiVersion: v1
kind: Secret
metadata: {name: admin, namespace: storage}
stringData:
  token: hunter2-token
---
