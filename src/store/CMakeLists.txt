csi_shim_module(csi_shim_os nlohmann_json::nlohmann_json PkgConfig::glib)
