csi_shim_module(csi_shim_reconcile csi_shim_csi csi_shim_discovery csi_shim_flex)

# The public library. It is shared, so that its users need none of our dependencies' headers, and it
# exports only what include/csi_shim declares.
set_source_files_properties(node.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(csi_shim SHARED node.cc)
add_library(csi_shim::csi_shim ALIAS csi_shim)
csi_shim_configure(csi_shim)
target_link_libraries(csi_shim PRIVATE csi_shim_library)
target_compile_features(csi_shim PUBLIC cxx_std_20)
file(GLOB public_headers CONFIGURE_DEPENDS ${csi_shim_SOURCE_DIR}/include/csi_shim/*.h)
target_sources(csi_shim PUBLIC FILE_SET HEADERS
  BASE_DIRS ${csi_shim_SOURCE_DIR}/include FILES ${public_headers})
set_target_properties(csi_shim PROPERTIES
  SOVERSION 2  # Raise it in each release that changes a layout in include/.
  EXPORT_COMPILE_COMMANDS OFF)
