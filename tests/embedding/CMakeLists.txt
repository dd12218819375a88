csi_shim_tests(test_fakes)
add_dependencies(embedding_tests csi_shim csi-shim)
target_compile_definitions(embedding_tests PRIVATE CXX_FLAGS="${CMAKE_CXX_FLAGS}")

# The test builds the example as its users would. This target has it linted with our own code.
add_executable(example-node-agent EXCLUDE_FROM_ALL ../../docs/examples/node_agent/main.cc)
csi_shim_configure(example-node-agent)
file(GENERATE OUTPUT ${csi_shim_BINARY_DIR}/bin/source-directory CONTENT ${csi_shim_SOURCE_DIR})
