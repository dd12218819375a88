// Staging, publishing and their reverses. All need the volume's lock, and all can be repeated after
// a crash at any point.
#pragma once

#include "base/time.h"
#include "loop_driver/access.h"
#include "loop_driver/presence.h"

namespace csi_shim::loop {

Result<void> Stage(const Presence& presence, const AbsolutePath& staging, const Access& access);
Result<void> Unstage(const Presence& presence, const AbsolutePath& staging);

struct Publication {
  AbsolutePath staging;
  AbsolutePath target;
  Access access;
  bool read_only = false;
};

Result<void> Publish(const Presence& presence, const Publication& publication, const Call& call);
Result<void> Unpublish(const Presence& presence, const AbsolutePath& target);

}  // namespace csi_shim::loop
