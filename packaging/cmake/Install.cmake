include(CMakePackageConfigHelpers)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/csi_shim)
install(TARGETS csi_shim EXPORT csi_shim FILE_SET HEADERS)
install(EXPORT csi_shim
  NAMESPACE csi_shim::
  FILE csi_shim-config.cmake
  DESTINATION ${package_directory})
write_basic_package_version_file(csi_shim-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/csi_shim-config-version.cmake DESTINATION ${package_directory})

if(NOT CSI_SHIM_BUILD_COMMAND)
  return()
endif()

set(data ${CMAKE_INSTALL_DATADIR})
install(TARGETS csi-shim kubectl-csi_shim)
install(FILES csi-spec/csi.proto csi-spec/registration.proto
              src/daemon/csishim.proto src/daemon/health.proto
  DESTINATION ${data}/csi-shim/proto)
install(DIRECTORY packaging/kubernetes DESTINATION ${data}/csi-shim)
install(FILES README.md NOTICE DESTINATION ${data}/doc/csi-shim)
install(DIRECTORY docs DESTINATION ${data}/doc/csi-shim USE_SOURCE_PERMISSIONS)

install(SCRIPT ${CMAKE_CURRENT_LIST_DIR}/InstallGenerated.cmake)
function(csi_shim_generate kind destination)
  install(CODE
    "csi_shim_install_generated([[$<TARGET_FILE:csi-shim>]] ${kind} [[${destination}]])")
endfunction()
csi_shim_generate(man-page ${CMAKE_INSTALL_MANDIR}/man1/csi-shim.1)
csi_shim_generate(bash-completion ${data}/bash-completion/completions/csi-shim)
csi_shim_generate(zsh-completion ${data}/zsh/vendor-completions/_csi-shim)
