csi_shim_tests(csi_shim_flex)
target_compile_definitions(flex_tests PRIVATE SOURCE_DIRECTORY="${csi_shim_SOURCE_DIR}")
add_dependencies(flex_tests csi-shim)
