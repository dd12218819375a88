#include "fuzz/properties.h"
#include "fuzz/targets.h"
#include "kube/manifest.h"
#include "model/identity.h"
#include "store/manifest_file.h"

namespace csi_shim::test {

void CheckManifest(std::string_view input) {
  const auto objects = ParseManifest(input);
  if (!objects)
    return Require(objects.error().code == ErrorCode::kUsage, "a bad file is a usage error");
  const kube::Manifest manifest = {*objects, "/manifest.yaml"};
  for (const auto& said :
       {TranslateVolume(manifest, "orders"), TranslateClass(manifest, "orders")}) {
    if (!said) continue;
    Require(static_cast<bool>(CheckDriverName(said->volume.driver)), "it names a driver");
    Require(said->storage.bytes.value_or(1) > 0, "a size is above zero");
    for (const auto& path : {said->options.secrets_path, said->options.controller_secrets_path,
                             said->target_options.publish_secrets_path})
      Require(!path || path->starts_with("/manifest.yaml#"), "secrets come from no other file");
  }
}

}  // namespace csi_shim::test
