# What `kubectl csi-shim` does in a cluster. Whoever may start a privileged pod is root on the nodes,
# so bind this only to administrators:
#   kubectl create clusterrolebinding NAME --clusterrole csi-shim-operator --user NAME
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-shim-operator
rules:
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims, persistentvolumes, nodes, events]
    verbs: [get, list]
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  # The rest is for heal.
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets, daemonsets], verbs: [get, patch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [get, list, create, patch, delete]
