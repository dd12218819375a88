#include "volume/layout.h"

#include "base/encoding.h"

namespace csi_shim {

AbsolutePath Layout::StagingPath(const VolumeKey& key) const {
  return (IsFlexDriver(key.DriverName()) ? FlexStaging() : CsiStaging()) / key.str() / kStagingName;
}

std::optional<VolumeKey> Layout::KeyOfStagingPath(const AbsolutePath& path) const {
  const AbsolutePath volume = path.Parent();
  auto key = VolumeKey::FromDirectories(volume.Parent().Name(), volume.Name());
  if (StagingPath(key) != path) return std::nullopt;
  return key;
}

AbsolutePath Layout::ClaimsInside(const AbsolutePath& directory) const {
  return Own() / "targets" / Sha256Hex(directory.str());
}

AbsolutePath Layout::Claim(const AbsolutePath& target) const {
  return ClaimsInside(target.Parent()) / target.Name();
}

bool Layout::OverlapsState(const AbsolutePath& path) const {
  return root_.IsAtOrUnder(path) || path.IsAtOrUnder(Own()) || path.IsAtOrUnder(Plugins()) ||
         path.IsAtOrUnder(Registrations());
}

}  // namespace csi_shim
