# cmake -P PrivateProtocol.cmake FROM TO
#
# Protobuf aborts a process that registers one file name, type or extension number twice, and a
# program that embeds us may link its own CSI code. So our copy of a .proto gets other ones, and the
# stubs that are made from it get the real methods' paths back.
file(READ ${CMAKE_ARGV3} text)
if(CMAKE_ARGV3 MATCHES "\\.proto$")
  string(REPLACE "\npackage " "\npackage csi_shim." text "${text}")
  string(REPLACE "csi_secret = 1059" "csi_secret = 91059" text "${text}")
else()
  string(REPLACE "\"/csi_shim." "\"/" text "${text}")
endif()
file(WRITE ${CMAKE_ARGV4} "${text}")
