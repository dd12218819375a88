# Included while installing, so that what the command generates is never older than the command.

# Installs the output of `program generate kind` as `destination`, a path below the prefix or an
# absolute one.
function(csi_shim_install_generated program kind destination)
  if(NOT IS_ABSOLUTE "${destination}")
    set(destination "${CMAKE_INSTALL_PREFIX}/${destination}")
  endif()
  message(STATUS "Generating: $ENV{DESTDIR}${destination}")
  execute_process(COMMAND "${program}" generate ${kind}
    OUTPUT_VARIABLE text COMMAND_ERROR_IS_FATAL ANY)
  file(WRITE "$ENV{DESTDIR}${destination}" "${text}")
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${destination}")
  set(CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_MANIFEST_FILES}" PARENT_SCOPE)
endfunction()
