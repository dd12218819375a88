#pragma once

#include "fakes/nested_host.h"

namespace csi_shim::test {

// Set up for the real dockerd and podman.
class EngineHost : public NestedHost {
 public:
  // Both find the plugin's socket, csi-shim.sock, in `plugins`. The image "busybox" is in neither
  // yet.
  EngineHost(const Sandbox& sandbox, const AbsolutePath& plugins);

  // What `docker import` and `podman import` take. It has /seeded/hello in it.
  static constexpr const char* kImage = "/run/image.tar";
};

}  // namespace csi_shim::test
