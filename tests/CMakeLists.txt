find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# csi_shim_test_library(NAME LIBRARY...): the calling folder's sources, for tests to share.
function(csi_shim_test_library name)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_library(${name} STATIC ${sources})
  csi_shim_configure(${name})
  target_include_directories(${name} PUBLIC ${csi_shim_SOURCE_DIR}/tests)
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

# csi_shim_tests(LIBRARY...): the calling folder's sources as the program <folder>_tests. Each test
# runs in a process of its own.
function(csi_shim_tests)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  file(GLOB sources CONFIGURE_DEPENDS *.cc)
  add_executable(${folder}_tests ${sources})
  csi_shim_configure(${folder}_tests)
  set_target_properties(${folder}_tests PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${csi_shim_BINARY_DIR}/bin)
  target_link_libraries(${folder}_tests PRIVATE test_support ${ARGN})
  gtest_discover_tests(${folder}_tests
    DISCOVERY_MODE PRE_TEST
    DISCOVERY_TIMEOUT 60
    NO_PRETTY_VALUES
    PROPERTIES TIMEOUT 600 LABELS ${folder})
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
