#include "model/layout.h"

#include "base/encoding.h"

namespace csi_shim {

bool IsStagingPath(const AbsolutePath& path) {
  return path.Name() == kStagingName &&
         path.str().find("/plugins/kubernetes.io/") != std::string::npos;
}

AbsolutePath RecordBeside(const AbsolutePath& staging) {
  const AbsolutePath parent = staging.Parent();
  if (parent.Name() == "staging" && parent.Parent().Name() == kBlockDirectory) {
    return parent.Parent() / staging.Name() / "data" / kStagingRecordName;
  }
  return parent / kStagingRecordName;
}

AbsolutePath Layout::StagingPath(const VolumeKey& key) const {
  if (key.driver_directory() == kBlockDirectory) {
    return BlockVolumes() / "staging" / key.volume_directory();
  }
  return (IsFlexDriver(key.DriverName()) ? FlexStaging() : CsiStaging()) / key.str() / kStagingName;
}

std::optional<VolumeKey> Layout::KeyOfStagingPath(const AbsolutePath& path) const {
  const AbsolutePath volume = path.Parent();
  const std::string driver(volume.Parent().Name());
  auto key =
      VolumeKey::FromDirectories(driver, driver == kBlockDirectory ? path.Name() : volume.Name());
  if (StagingPath(key) != path) return std::nullopt;
  return key;
}

AbsolutePath Layout::TargetLinksInside(const AbsolutePath& directory) const {
  return TargetLinks() / Sha256Hex(directory.str());
}

AbsolutePath Layout::TargetLink(const AbsolutePath& target) const {
  return TargetLinksInside(target.Parent()) / target.Name();
}

bool Layout::OverlapsState(const AbsolutePath& path) const {
  return root_.IsAtOrUnder(path) || path.IsAtOrUnder(Own()) || path.IsAtOrUnder(Plugins()) ||
         path.IsAtOrUnder(Registrations());
}

}  // namespace csi_shim
