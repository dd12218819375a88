csi_shim_tests(csi_shim_loop_driver)
# Lets a test make libblkid fail, with no hook in the driver.
target_link_options(loop_driver_tests PRIVATE LINKER:--wrap=blkid_do_safeprobe)
