csi_shim_tests(test_fakes)
add_dependencies(compatibility_tests csi-shim)
