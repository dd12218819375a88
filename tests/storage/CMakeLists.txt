csi_shim_tests(test_daemon_rig)
add_dependencies(storage_tests csi-shim)
