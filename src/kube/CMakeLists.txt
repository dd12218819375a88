find_package(CURL 7.87 REQUIRED)

# libcurl.cc loads the library itself.
csi_shim_module(csi_shim_mounter csi_shim_reconcile nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_include_directories(csi_shim_kube SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
