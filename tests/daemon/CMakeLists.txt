csi_shim_tests(test_daemon_rig)
add_dependencies(daemon_tests csi-shim)
