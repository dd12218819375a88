csi_shim_module(csi_shim_kernel_view PkgConfig::libblkid PkgConfig::libmount)
