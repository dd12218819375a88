csi_shim_module(fmt::fmt spdlog::spdlog OpenSSL::Crypto Threads::Threads
  nlohmann_json::nlohmann_json yaml-cpp)
set_source_files_properties(version.cc PROPERTIES
  COMPILE_DEFINITIONS CSI_SHIM_VERSION="${PROJECT_VERSION}")
