csi_shim_tests(test_daemon_rig)
add_dependencies(soak_tests csi-shim)
