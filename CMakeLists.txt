cmake_minimum_required(VERSION 3.25)
project(csi_shim
  VERSION 0.3.0
  DESCRIPTION "A standalone CSI volume mounter"
  LANGUAGES C CXX)

option(CSI_SHIM_BUILD_COMMAND "Build the csi-shim command" ${PROJECT_IS_TOP_LEVEL})
option(CSI_SHIM_BUILD_TESTS "Build the tests" OFF)
option(CSI_SHIM_STATIC_GRPC "Link gRPC and Protobuf into the command, which then starts sooner" OFF)
option(CSI_SHIM_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" OFF)

include(GNUInstallDirs)
include(packaging/cmake/Dependencies.cmake)
include(packaging/cmake/Targets.cmake)

add_subdirectory(csi-spec)
add_subdirectory(src)
include(packaging/cmake/Install.cmake)

if(CSI_SHIM_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
