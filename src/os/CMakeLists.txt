csi_shim_module(csi_shim_mounts PkgConfig::libblkid PkgConfig::libmount)
