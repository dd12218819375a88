# Bottom to top: a folder may use only those listed before it. tests/layers checks that.
set(library_folders
  base
  model
  kernel_view
  os
  store
  planner
  mounter
  reconcile
  csi flex discovery
  library)
set(command_folders
  kube volume_plugin
  daemon doctor conformance loop_driver
  cli kubectl_plugin launcher)

set(folders ${library_folders})
if(CSI_SHIM_BUILD_COMMAND)
  list(APPEND folders ${command_folders})
endif()
foreach(folder IN LISTS folders)
  add_subdirectory(${folder})
endforeach()
