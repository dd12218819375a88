add_subdirectory(driver)
csi_shim_tests(csi_shim_conformance faulty_driver)
add_dependencies(conformance_tests csi-shim faulty-driver)

set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${CMAKE_CURRENT_SOURCE_DIR}/serial.cmake)
