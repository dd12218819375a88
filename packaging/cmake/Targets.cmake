# The language level, warnings and include paths of all our own code.
function(csi_shim_configure target)
  set_target_properties(${target} PROPERTIES
    CXX_STANDARD 20
    CXX_EXTENSIONS OFF
    CXX_VISIBILITY_PRESET hidden
    POSITION_INDEPENDENT_CODE ON
    COMPILE_WARNING_AS_ERROR ${CSI_SHIM_WARNINGS_AS_ERRORS})
  target_include_directories(${target} PRIVATE
    ${csi_shim_SOURCE_DIR}/src ${csi_shim_SOURCE_DIR}/include)
  # Designated initialisers leave out fields on purpose, and g++ 12 at -O2 reports overlaps and
  # uninitialised values inside std::string and std::optional that are not there.
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wpedantic -Wconversion -Wno-sign-conversion -Wnon-virtual-dtor
    -Wno-missing-field-initializers
    $<$<CXX_COMPILER_ID:GNU>:-Wshadow=local -Wno-restrict -Wno-maybe-uninitialized>
    $<$<CXX_COMPILER_ID:Clang>:-Wthread-safety>)
endfunction()

# Builds the calling folder of src/ as csi_shim_<folder>, linked to the arguments.
function(csi_shim_module)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(csi_shim_${folder} STATIC ${sources})
  csi_shim_configure(csi_shim_${folder})
  target_link_libraries(csi_shim_${folder} PUBLIC ${ARGN})
endfunction()

# csi_shim_protocol(TARGET PROTO [PRIVATE]): the messages and gRPC stubs of a file in the calling
# folder. A PRIVATE one is in the namespace csi_shim: see PrivateProtocol.cmake.
function(csi_shim_protocol target proto)
  cmake_path(REMOVE_EXTENSION proto OUTPUT_VARIABLE stem)
  set(top ${CMAKE_CURRENT_BINARY_DIR}/generated)
  set(generate protobuf::protoc --cpp_out=${top} --grpc_out=${top}
               --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
  if(ARGN STREQUAL PRIVATE)
    set(out ${top}/csi_shim)
    set(rewrite ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/PrivateProtocol.cmake)
    set(commands
      COMMAND ${rewrite} ${CMAKE_CURRENT_SOURCE_DIR}/${proto} ${out}/${proto}
      COMMAND ${generate} -I ${top} csi_shim/${proto}
      COMMAND ${rewrite} ${out}/${stem}.grpc.pb.cc ${out}/${stem}.grpc.pb.cc)
  else()
    set(out ${top})
    set(commands COMMAND ${generate} -I ${CMAKE_CURRENT_SOURCE_DIR} ${proto})
  endif()
  file(MAKE_DIRECTORY ${out})
  add_custom_command(
    OUTPUT ${out}/${stem}.pb.cc ${out}/${stem}.pb.h
           ${out}/${stem}.grpc.pb.cc ${out}/${stem}.grpc.pb.h
    ${commands}
    DEPENDS ${proto}
    VERBATIM)
  add_library(${target} STATIC ${out}/${stem}.pb.cc ${out}/${stem}.grpc.pb.cc)
  set_target_properties(${target} PROPERTIES
    CXX_STANDARD 20
    CXX_EXTENSIONS OFF
    CXX_VISIBILITY_PRESET hidden
    POSITION_INDEPENDENT_CODE ON
    UNITY_BUILD OFF
    EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(${target} SYSTEM PUBLIC ${out} ${top})
  target_link_libraries(${target} PUBLIC csi_shim_grpc)
endfunction()
