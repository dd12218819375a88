csi_shim_tests(test_daemon_rig)
add_dependencies(chaos_tests csi-shim)
