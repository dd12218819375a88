csi_shim_tests(test_daemon_rig)
add_dependencies(embedding_tests csi_shim csi-shim)
target_compile_definitions(embedding_tests PRIVATE
  CXX_COMPILER="${CMAKE_CXX_COMPILER}" CXX_FLAGS="${CMAKE_CXX_FLAGS}")
file(GENERATE OUTPUT ${csi_shim_BINARY_DIR}/bin/source-directory CONTENT ${csi_shim_SOURCE_DIR})

# The tests build these as their users would. The targets have them linted with our own code.
add_executable(example-node-agent EXCLUDE_FROM_ALL ../../docs/examples/node_agent/main.cc)
add_executable(life-cycle-guest EXCLUDE_FROM_ALL guests/life_cycle.cc)
csi_shim_configure(example-node-agent)
csi_shim_configure(life-cycle-guest)
