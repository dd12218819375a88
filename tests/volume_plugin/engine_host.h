#pragma once

#include <optional>

#include "support/command.h"
#include "support/sandbox.h"

namespace csi_shim::test {

// A place for the real dockerd and podman: a control group and namespaces of their own, which end
// with it. Of the machine they can change only the sandbox, whose mounts reach them.
class EngineHost {
 public:
  // Both find the plugin's socket, csi-shim.sock, in `plugins`. The image "busybox" is in neither
  // yet.
  EngineHost(const Sandbox& sandbox, const AbsolutePath& plugins);
  ~EngineHost();

  Words Inside(const Words& words) const;
  // What `docker import` and `podman import` take. It has /seeded/hello in it.
  static constexpr const char* kImage = "/run/image.tar";

 private:
  AbsolutePath group_;
  std::optional<Background> init_;
};

}  // namespace csi_shim::test
