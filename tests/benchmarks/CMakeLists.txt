# Each NAME.cc holds one TEST(Benchmark, NAME), which prints its figures. `./dev bench` runs them,
# and ctest does not.
add_subdirectory(rig)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(benchmarks ${sources})
csi_shim_configure(benchmarks)
set_target_properties(benchmarks PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${csi_shim_BINARY_DIR}/bin
  UNITY_BUILD_BATCH_SIZE 10)
target_compile_definitions(benchmarks PRIVATE
  CSI_SHIM_PROTOC="$<TARGET_FILE:protobuf::protoc>"
  CSI_SHIM_SPEC_DIR="${csi_shim_SOURCE_DIR}/csi-spec")
target_link_libraries(benchmarks PRIVATE benchmark_rig csi_shim_doctor test_cluster)
