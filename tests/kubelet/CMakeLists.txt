csi_shim_tests(test_cluster)
add_dependencies(kubelet_tests csi-shim kubectl-csi_shim)
