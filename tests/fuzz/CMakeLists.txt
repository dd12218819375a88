csi_shim_tests(csi_shim_daemon csi_shim_doctor)
target_compile_definitions(fuzz_tests PRIVATE CSI_SHIM_CORPUS="${CMAKE_CURRENT_SOURCE_DIR}/corpus")
set_target_properties(fuzz_tests PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
