#include "os/mount_monitor.h"

#include <libmount.h>

#include "os/child.h"

namespace csi_shim {

MountMonitor::MountMonitor(libmnt_monitor* monitor) : monitor_(monitor, mnt_unref_monitor) {}

Result<MountMonitor> MountMonitor::Open() {
  MountMonitor opened(mnt_new_monitor());
  int status = mnt_monitor_enable_kernel(opened.monitor_.get(), 1);
  if (status == 0) status = mnt_monitor_get_fd(opened.monitor_.get());
  if (status < 0) return OsError("watching", "the mount table", -status);
  return opened;
}

void MountMonitor::AwaitChange(std::stop_token stop) {
  WaitUntilReadable({mnt_monitor_get_fd(monitor_.get())}, TimePoint::max(), std::move(stop));
  mnt_monitor_event_cleanup(monitor_.get());
}

}  // namespace csi_shim
