#include "volume/state.h"

#include <algorithm>

#include "base/encoding.h"

namespace csi_shim {
namespace {

bool HasKey(const VolumeId& volume, const VolumeKey& key) {
  const auto own = VolumeKey::Of(volume);
  return own && *own == key;
}

}  // namespace

std::string Target::Describe() const {
  return record ? record->path.str() : fmt::format("a target whose record is damaged ({})", damage);
}

std::optional<VolumeId> VolumeState::Identify() const {
  if (record) return record->settings.volume;
  if (attachment.record) return attachment.record->settings.volume;
  if (creation) return creation->volume;
  for (const Target& target : targets) {
    if (target.record) return target.record->volume;
  }
  return StagingIsMisplaced() ? std::nullopt : staging.record;
}

bool VolumeState::StagingIsMisplaced() const {
  return staging.record && !HasKey(*staging.record, key);
}

const Target* VolumeState::FindTarget(const AbsolutePath& path) const {
  const auto found = std::ranges::find(targets, Sha256Hex(path.str()), &Target::path_hash);
  return found == targets.end() ? nullptr : &*found;
}

std::vector<const Target*> VolumeState::Users() const {
  std::vector<const Target*> users;
  for (const Target& target : targets) {
    if (!target.released) users.push_back(&target);
  }
  return users;
}

bool VolumeState::IsRecordedInUse() const {
  return staging.Exists() || std::ranges::any_of(targets, [](const Target& target) {
           return !target.released && target.phase != Phase::kUnsent;
         });
}

const Settings* VolumeState::CurrentSettings() const {
  if (record && (staging.Exists() || !targets.empty())) return &record->settings;
  if (attachment.record) return &attachment.record->settings;
  return creation ? &*creation : nullptr;
}

}  // namespace csi_shim
