# It runs the command thousands of times, so `./dev test-storage` runs it optimised, and ctest does
# not.
add_executable(sweep_tests sweep_test.cc)
csi_shim_configure(sweep_tests)
set_target_properties(sweep_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${csi_shim_BINARY_DIR}/bin)
target_link_libraries(sweep_tests PRIVATE test_support test_fakes)
add_dependencies(sweep_tests csi-shim)
