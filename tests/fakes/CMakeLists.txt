csi_shim_test_library(test_fakes csi_shim_loop_driver test_support csi_shim_csi csi_shim_loop_driver
  csi_shim_registration_protocol)
# gRPC is slow to compile, so keep it apart from files that change often.
set_source_files_properties(driver_services.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

pkg_check_modules(fuse3 REQUIRED IMPORTED_TARGET fuse3)
add_executable(faulty-server faulty_server/main.cc)
csi_shim_configure(faulty-server)
target_link_libraries(faulty-server PRIVATE PkgConfig::fuse3)
set_target_properties(faulty-server PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${csi_shim_BINARY_DIR}/bin)

add_dependencies(test_fakes csi_shim_loop_driver faulty-server)
