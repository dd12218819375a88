csi_shim_test_library(benchmark_rig test_support csi_shim_daemon csi_shim_loop_driver)

add_executable(bench-driver driver/main.cc)
csi_shim_configure(bench-driver)
target_link_libraries(bench-driver PRIVATE csi_shim_csi csi_shim_registration_protocol)
set_target_properties(bench-driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${csi_shim_BINARY_DIR}/bin)
add_dependencies(benchmark_rig bench-driver csi-shim kubectl-csi_shim)
