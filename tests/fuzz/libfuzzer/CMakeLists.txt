# The fuzz targets under libFuzzer, for packaging/dev/fuzz. It is a project of its own because it
# needs clang, and only a small part of the sources.
cmake_minimum_required(VERSION 3.25)
project(csi_shim_fuzzer LANGUAGES C CXX)

cmake_path(SET csi_shim_SOURCE_DIR NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../..)
include(${csi_shim_SOURCE_DIR}/packaging/cmake/Dependencies.cmake)
find_package(CURL REQUIRED)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
include_directories(
  ${csi_shim_SOURCE_DIR}/include ${csi_shim_SOURCE_DIR}/src ${csi_shim_SOURCE_DIR}/tests
  ${utfcpp_INCLUDE_DIR})
add_compile_definitions(_GLIBCXX_ASSERTIONS OPENSSL_SUPPRESS_DEPRECATED CSI_SHIM_VERSION="fuzz")
# clang finds libstdc++ 12 itself at fault for deprecated calls.
add_compile_options(-O1 -gline-tables-only -Wno-deprecated-declarations
  -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
link_libraries(fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto
  PkgConfig::glib PkgConfig::libblkid PkgConfig::libmount spdlog::spdlog Threads::Threads PkgConfig::libyaml)

add_executable(fuzzer ../libfuzzer_entry.cc)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer,address,undefined)

# Adds the sources of `folder` whose names match the other arguments, as one batch.
function(fuzzer_needs folder)
  list(TRANSFORM ARGN REPLACE ".+" "${csi_shim_SOURCE_DIR}/${folder}/\\0.cc")
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  string(MAKE_C_IDENTIFIER ${folder} name)
  add_library(${name} OBJECT ${sources})
  target_link_libraries(fuzzer ${name})
endfunction()

fuzzer_needs(src/base *)
fuzzer_needs(src/model *)
fuzzer_needs(src/os *)
fuzzer_needs(src/store *)
fuzzer_needs(src/reconcile backoff)
fuzzer_needs(src/flex reply)
fuzzer_needs(src/kube api_client cluster_secrets credentials http_client json kubeconfig libcurl
  manifest object_cache pod_mounts proxy routine wire)
fuzzer_needs(src/library mounts_file user_input)
fuzzer_needs(src/volume_plugin options request)
fuzzer_needs(src/doctor objects)
fuzzer_needs(tests/fuzz *_target properties watch_replay writers)
