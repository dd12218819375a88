# The options of csi-shim.service. The keys are the names in `csi-shim serve --help`.
# After a change, run `systemctl restart csi-shim`; every mount stays in place.

# Commands do not read this file: give them another root with --root or CSI_SHIM_ROOT.
#root: /var/lib/csi-shim

# These are the defaults.
#timeout: 2m
#resync-period: 60s
#verify-period: 60s
#max-calls-per-driver: 64
#log-format: text
#verbose: false

# Prometheus metrics, served with no authentication.
#metrics-address: 127.0.0.1:9808

# To serve volumes to Docker and Podman, both of which look for this socket.
#volume-plugin: /run/docker/plugins/csi-shim.sock

# To let a Kubernetes cluster decide what is attached to this host.
#node-name: db-1
#kubeconfig: /etc/csi-shim/kubeconfig
#register-node: true
