add_subdirectory(driver)
csi_shim_tests(csi_shim_conformance faulty_driver)
add_dependencies(conformance_tests csi-shim faulty-driver)

