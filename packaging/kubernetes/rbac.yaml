# What `csi-shim serve` needs when it does not have a node's own credentials.
#
# RBAC cannot tie these rights to one node, so whoever holds them can read every Secret and delete
# every pod. Prefer the user system:node:<name> in the group system:nodes, which needs none of this.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: csi-shim
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-shim
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  - apiGroups: [""]
    resources: [persistentvolumeclaims/status]
    verbs: [patch]
  # Remove this rule if no PersistentVolume names a stage, publish or expand secret.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [get, create, update, delete]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [get]
  # Only --register-node needs the remaining rules.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: csi-shim
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: csi-shim
subjects:
  - kind: ServiceAccount
    name: csi-shim
    namespace: kube-system
