add_library(faulty_driver STATIC
  controller_faults.cc effect_faults.cc every_capability.cc exchange.cc faults.cc faulty_driver.cc endurance_faults.cc fuse_driver.cc public_bugs.cc
  protocol_faults.cc snapshot_faults.cc varieties.cc)
target_include_directories(faulty_driver PUBLIC ${csi_shim_SOURCE_DIR}/tests)
target_link_libraries(faulty_driver PUBLIC csi_shim_loop_driver)
csi_shim_configure(faulty_driver)

# The same as a program, for the checks that kill a driver.
add_executable(faulty-driver main.cc)
target_link_libraries(faulty-driver PRIVATE faulty_driver)
set_target_properties(faulty-driver PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${csi_shim_BINARY_DIR}/bin)
csi_shim_configure(faulty-driver)
