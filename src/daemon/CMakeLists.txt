find_package(prometheus-cpp CONFIG REQUIRED)
pkg_check_modules(libsystemd REQUIRED IMPORTED_TARGET libsystemd)

csi_shim_protocol(csi_shim_api_protocol csishim.proto)
csi_shim_protocol(csi_shim_health_protocol health.proto)

csi_shim_module(
  csi_shim_api_protocol
  csi_shim_health_protocol
  csi_shim_kube
  csi_shim_library
  csi_shim_reconcile
  csi_shim_volume_plugin
  PkgConfig::libsystemd
  prometheus-cpp::pull)
