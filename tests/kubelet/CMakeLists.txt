csi_shim_protocol(test_runtime_protocol runtime.proto)
csi_shim_tests(test_cluster test_runtime_protocol)
# gRPC is slow to compile, so keep it apart from files that change often.
set_source_files_properties(fake_runtime.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_dependencies(kubelet_tests csi-shim)
