csi_shim_tests(test_daemon_rig)
add_dependencies(manual_tests csi-shim)
