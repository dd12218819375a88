csi_shim_tests(test_fakes)
add_dependencies(doctor_tests csi-shim)
