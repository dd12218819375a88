# Each NAME.cc holds one TEST(Benchmark, NAME), which prints its figures. `./dev bench` runs them,
# and ctest does not.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(benchmarks ${sources})
csi_shim_configure(benchmarks)
set_target_properties(benchmarks PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${csi_shim_BINARY_DIR}/bin)
target_link_libraries(benchmarks PRIVATE
  csi_shim_doctor
  test_support)
