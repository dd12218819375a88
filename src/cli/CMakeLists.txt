find_package(CLI11 CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)

csi_shim_module(
  csi_shim_conformance
  csi_shim_daemon
  csi_shim_doctor
  csi_shim_loop_driver
  csi_shim_library
  CLI11::CLI11
  nlohmann_json::nlohmann_json
  prometheus-cpp::pull)
# CLI11 is slow to compile, so keep it apart from files that change often.
set_source_files_properties(command_line.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(csi-shim main.cc)
csi_shim_configure(csi-shim)
target_link_libraries(csi-shim PRIVATE csi_shim_cli)
set_target_properties(csi-shim PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${csi_shim_BINARY_DIR}/bin
  STATIC_GRPC ${CSI_SHIM_STATIC_GRPC})
