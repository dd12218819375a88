#include <set>

#include "base/document.h"
#include "fuzz/properties.h"
#include "fuzz/targets.h"
#include "fuzz/writers.h"
#include "library/mounts_file.h"
#include "model/options.h"
#include "store/record_codec.h"

namespace csi_shim::test {

void CheckMountsFile(std::string_view input) {
  const auto mounts = ParseMountsFile(input, AbsolutePath() / "etc");
  if (!mounts) {
    Require(mounts.error().code == ErrorCode::kUsage, "a bad file is a usage error");
    return RequireDiscreet(mounts.error(), input, {"mountFlags", "context", "publishContext"});
  }
  // A mount that is left out gets unmounted.
  const DocumentNode document = *ParseYamlOrJson(input);
  const DocumentNode* list = document.Find("mounts");
  Require(list != nullptr && list->kind == DocumentNode::Kind::kList &&
              list->children.size() == mounts->size(),
          "every entry of an explicit list is a mount");
  std::set<AbsolutePath> targets;
  for (const DesiredMount& mount : *mounts) {
    Require(targets.insert(mount.request.target).second, "no target is repeated");
    Require(VolumeKey::Of(mount.request.volume) && CheckOptions(mount.request.options),
            "a mount is valid");
    Require(Gives(DecodeJson<DesiredMount>(EncodeJson(mount)), mount),
            "a mount survives a restart of the daemon");
  }
  Require(Gives(ParseMountsFile(WriteMountsFile(*mounts), AbsolutePath() / "elsewhere"), *mounts),
          "the mounts read the same when they are written out");
}

}  // namespace csi_shim::test
