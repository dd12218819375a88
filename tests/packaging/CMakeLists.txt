csi_shim_tests()
