add_subdirectory(driver)
csi_shim_tests(csi_shim_conformance faulty_driver)
add_dependencies(conformance_tests csi-shim faulty-driver)
target_compile_definitions(conformance_tests PRIVATE
  CONFORMANCE_MANUAL="${csi_shim_SOURCE_DIR}/docs/conformance.md")
