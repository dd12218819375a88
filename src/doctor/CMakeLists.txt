csi_shim_module(csi_shim_kube csi_shim_library nlohmann_json::nlohmann_json)
# The JSON parser is slow to compile, so keep it apart from files that change often.
set_source_files_properties(objects.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
