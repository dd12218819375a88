#pragma once

#include <nlohmann/json.hpp>

#include "daemon_rig/daemon_test.h"

namespace csi_shim::test {

// A DaemonTest whose daemon serves the volume plugin.
class PluginTest : public DaemonTest {
 protected:
  AbsolutePath PluginSocket() { return sandbox() / "plugins/csi-shim.sock"; }
  void StartPlugin() { StartDaemon({"--volume-plugin", PluginSocket().str()}); }

  AbsolutePath TargetOf(std::string_view name) const { return layout().PluginTargets() / name; }
  [[nodiscard]] bool IsEventuallyReleased() const {
    return Eventually(
        [&] { return FilesUnder(layout().Wanted()).empty() && VolumesInUse().empty(); });
  }
};

}  // namespace csi_shim::test
