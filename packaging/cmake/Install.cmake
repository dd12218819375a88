include(CMakePackageConfigHelpers)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/csi_shim)
install(TARGETS csi_shim EXPORT csi_shim FILE_SET HEADERS)
install(EXPORT csi_shim
  NAMESPACE csi_shim::
  FILE csi_shim-config.cmake
  DESTINATION ${package_directory})
write_basic_package_version_file(csi_shim-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/csi_shim-config-version.cmake DESTINATION ${package_directory})

if(CSI_SHIM_BUILD_COMMAND)
  install(TARGETS csi-shim)
endif()
