# Programs that a test builds against the installed library.
cmake_minimum_required(VERSION 3.25)
project(guests LANGUAGES CXX)

find_package(csi_shim CONFIG REQUIRED)
find_package(Protobuf REQUIRED)

add_executable(life_cycle life_cycle.cc)
target_link_libraries(life_cycle PRIVATE csi_shim::csi_shim)

protobuf_generate_cpp(sources headers csi.proto registration.proto)
add_executable(own_protocol life_cycle.cc ${sources})
target_link_libraries(own_protocol PRIVATE csi_shim::csi_shim protobuf::libprotobuf)
