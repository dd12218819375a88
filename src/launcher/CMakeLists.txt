add_executable(launcher EXCLUDE_FROM_ALL main.cc)
csi_shim_configure(launcher)
target_link_options(launcher PRIVATE -static)
set_target_properties(launcher PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${csi_shim_BINARY_DIR}/bin)
