# The static library, since the shared one and the scripted driver would both register csi.proto.
csi_shim_tests(test_fakes csi_shim_library)
add_dependencies(library_tests csi-shim)
