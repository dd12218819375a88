// Removing loop devices that are detached, a moment later. A removal costs the kernel 20 ms, and so
// does making a new device refuse discards, which an attach that comes meanwhile is spared.
#pragma once

namespace csi_shim::loop {

// Nothing but its removal makes a device take discards again. So those that take none have numbers
// of their own, which others are given only once all lower ones are in use, and go after their
// detach.
inline constexpr int kFirstReservedIndex = 4096;

// Within a second, or by the end of this process. Thread-safe.
void RemoveSpareDevicesSoon();

}  // namespace csi_shim::loop
