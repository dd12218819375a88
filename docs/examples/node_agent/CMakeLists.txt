cmake_minimum_required(VERSION 3.25)
project(node_agent LANGUAGES CXX)

find_package(csi_shim CONFIG REQUIRED)

add_executable(node_agent main.cc)
target_link_libraries(node_agent PRIVATE csi_shim::csi_shim)
