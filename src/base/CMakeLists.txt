csi_shim_module(fmt::fmt spdlog::spdlog OpenSSL::Crypto Threads::Threads
  nlohmann_json::nlohmann_json PkgConfig::libyaml)
target_include_directories(csi_shim_base SYSTEM PRIVATE ${utfcpp_INCLUDE_DIR})
target_compile_definitions(csi_shim_base PRIVATE OPENSSL_SUPPRESS_DEPRECATED)
set_source_files_properties(version.cc PROPERTIES
  COMPILE_DEFINITIONS CSI_SHIM_VERSION="${PROJECT_VERSION}")
