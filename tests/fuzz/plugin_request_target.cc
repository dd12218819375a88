#include "fuzz/properties.h"
#include "fuzz/targets.h"
#include "model/options.h"
#include "volume_plugin/options.h"
#include "volume_plugin/request.h"

namespace csi_shim::test {

void CheckPluginRequest(std::string_view input) {
  const auto request = plugin::ParseRequest(input);
  if (!request) return RequireClear(request.error());
  const auto spec = plugin::ParseVolumeOptions(request->options);
  if (!spec) {
    Require(spec.error().code == ErrorCode::kUsage, "a bad option is a usage error");
    return RequireClear(spec.error());
  }
  const MountRequest& mount = spec->mount.request;
  Require(mount.volume.driver.empty() || CheckDriverName(mount.volume.driver),
          "the driver's name is valid");
  Require(static_cast<bool>(CheckOptions(mount.options)), "the options are valid");
  Require(mount.target.IsRoot() && !mount.options.block,
          "no option chooses a path or a raw device");
  Require(spec->Adopts() == request->options.contains("volume"), "only volume= adopts");
  Require(mount.options.secrets_path.value_or("/").starts_with('/'), "secrets are a path");
}

}  // namespace csi_shim::test
