# It runs on an operator's own machine, so it takes nothing of ours that needs Linux.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(kubectl-csi_shim ${sources} ../kube/json.cc)
csi_shim_configure(kubectl-csi_shim)
target_link_libraries(kubectl-csi_shim PRIVATE csi_shim_base)
set_target_properties(kubectl-csi_shim PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${csi_shim_BINARY_DIR}/bin)
