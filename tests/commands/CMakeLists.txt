csi_shim_tests(test_fakes)
add_dependencies(commands_tests csi-shim)
