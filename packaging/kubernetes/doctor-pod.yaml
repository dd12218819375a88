# A pod from which to run doctor on one node. Put the node's name for NODE, and yours for IMAGE.
# It has no volumes: `csi-shim --enter 1` works in the host's mount namespace, and a copy of the
# host's mounts in here would keep them busy.
apiVersion: v1
kind: Pod
metadata:
  name: doctor
spec:
  nodeName: NODE
  hostPID: true
  hostNetwork: true  # So that it starts where the network plugin is broken too.
  restartPolicy: Never
  automountServiceAccountToken: false
  activeDeadlineSeconds: 14400  # A privileged pod should not be forgotten.
  tolerations: [{operator: Exists}]
  containers:
    - name: doctor
      image: IMAGE
      command: [pause]
      securityContext: {privileged: true}
