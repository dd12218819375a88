add_subdirectory(rig)
csi_shim_tests(test_cluster)
target_compile_definitions(kube_tests PRIVATE
  CSI_SHIM_RBAC_MANIFEST="${csi_shim_SOURCE_DIR}/packaging/kubernetes/rbac.yaml")
add_dependencies(kube_tests csi-shim)
