csi_shim_module(csi_shim_volume PkgConfig::libblkid PkgConfig::libmount)
