find_package(CURL 7.87 REQUIRED)

csi_shim_module(csi_shim_mounter csi_shim_reconcile CURL::libcurl nlohmann_json::nlohmann_json)
