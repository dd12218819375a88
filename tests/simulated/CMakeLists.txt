# A whole machine in memory, for one thread. Nothing here links gRPC.
csi_shim_test_library(test_simulated test_support csi_shim_mounter)
