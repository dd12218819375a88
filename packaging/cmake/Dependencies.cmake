find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Protobuf MODULE REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(fmt CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
pkg_check_modules(libmount REQUIRED IMPORTED_TARGET mount)
pkg_check_modules(libblkid REQUIRED IMPORTED_TARGET blkid)

# gRPC with its reflection, and Protobuf. Loading and relocating their shared libraries is a third
# of a short command's time, so a program whose STATIC_GRPC property is set takes their archives.
# Those are the ones without TLS, which a unix socket has no use for.
cmake_path(GET Protobuf_LIBRARY PARENT_PATH library_directory)
set(archives grpc++_reflection grpc++_unsecure grpc_unsecure gpr upb address_sorting protobuf absl_*)
list(TRANSFORM archives REPLACE ".+" "${library_directory}/lib\\0.a")
file(GLOB archives ${archives})
set(static_grpc -Wl,--start-group ${archives} -Wl,--end-group -lcares -lz -latomic)
list(JOIN static_grpc " " static_grpc)
set(shared_grpc gRPC::grpc++_reflection gRPC::grpc++ protobuf::libprotobuf)
set(is_static $<BOOL:$<TARGET_PROPERTY:STATIC_GRPC>>)
add_library(csi_shim_grpc INTERFACE)
target_link_libraries(csi_shim_grpc INTERFACE
  "$<${is_static}:${static_grpc}>" "$<$<NOT:${is_static}>:${shared_grpc}>")
