# Nothing here links gRPC, so ThreadSanitizer can run it.
csi_shim_tests(csi_shim_reconcile csi_shim_store)
