apiVersion: v1
items:
- apiVersion: v1
  kind: PersistentVolume
  metadata:
    creationTimestamp: "2026-01-01T00:00:00Z"
    name: pv-orders
  spec:
    accessModes:
    - ReadWriteOnce
    capacity:
      storage: 1Gi
    claimRef:
      name: orders
      namespace: shop
    csi:
      driver: scripted.example
      fsType: ext4
      nodeStageSecretRef:
        name: login
        namespace: shop
      volumeAttributes:
        share: "0123"
      volumeHandle: vol-7
    mountOptions:
    - noatime
    nodeAffinity:
      required: {}
    volumeMode: Filesystem
  status:
    phase: Bound
- apiVersion: v1
  data:
    password: aHVudGVyMg==
  kind: Secret
  metadata:
    name: login
    namespace: shop
kind: List
metadata:
  resourceVersion: ""
