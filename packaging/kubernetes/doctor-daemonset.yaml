# Doctor on every node, serving its findings as metrics. It has no credentials, and changes nothing.
# It has no volumes either: `--enter 1` works in the host's mount namespace, and a copy of the host's
# mounts in here would keep them busy.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: csi-shim-doctor
  namespace: kube-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: csi-shim-doctor}
  template:
    metadata:
      labels: {app.kubernetes.io/name: csi-shim-doctor}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9818"}
    spec:
      hostPID: true
      hostNetwork: true  # As node_exporter, so the port is open on the node's addresses.
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      containers:
        - name: doctor
          image: localhost/csi-shim:0.3.0
          command: [csi-shim, --enter=1, doctor, --kubelet, --every=1m, "--listen=:9818"]
          ports: [{name: metrics, containerPort: 9818}]
          resources:
            requests: {cpu: 10m, memory: 50Mi}
          securityContext: {privileged: true}
