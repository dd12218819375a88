#include "model/state.h"

#include <algorithm>

#include "base/encoding.h"

namespace csi_shim {
namespace {

bool HasKey(const VolumeId& volume, const VolumeKey& key) {
  const auto own = VolumeKey::Of(volume);
  return own && *own == key;
}

}  // namespace

std::optional<AbsolutePath> Target::Path() const {
  if (record) return record->path;
  return pod ? std::optional(pod->target) : std::nullopt;
}

std::string Target::Describe() const {
  return record ? record->path.str() : fmt::format("a target whose record is damaged ({})", damage);
}

std::optional<VolumeId> VolumeState::Identify() const {
  if (own.record) return own.record->settings.volume;
  if (attachment.record) return attachment.record->settings.volume;
  if (creation.record) return creation.record->settings.volume;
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

const Target* VolumeState::FindUser(const AbsolutePath& path) const {
  const Target* target = FindTarget(path);
  return target == nullptr || target->released ? nullptr : target;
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
           return !target.released && MayHaveActed(target.phase);
         });
}

bool VolumeState::IsKubelets() const {
  // A teardown of ours may have noted its device, in a record that names no endpoint.
  return (staging.Exists() && (!own.record || own.record->settings.endpoints.node.empty())) ||
         std::ranges::any_of(targets, [](const Target& target) { return target.pod.has_value(); });
}

const StagingMount* VolumeState::ConfirmedMount() const {
  if (!own.record || !own.record->staging_mount) return nullptr;
  const StagingMount& mount = *own.record->staging_mount;
  return mount.shape == StagingShape::kNothing ? nullptr : &mount;
}

const MountIdentity* VolumeState::IdentityAt(const AbsolutePath& path) const {
  if (path == staging_path) return staging_identity ? &*staging_identity : nullptr;
  const Target* user = FindUser(path);
  return user != nullptr && user->identity ? &*user->identity : nullptr;
}

std::vector<Footprint> VolumeState::Footprints(std::string_view boot_id) const {
  std::vector<Footprint> footprints =
      own.record ? own.record->footprints : std::vector<Footprint>();
  std::erase_if(footprints,
                [&](const Footprint& footprint) { return footprint.boot_id != boot_id; });
  return footprints;
}

const Settings* VolumeState::CurrentSettings() const {
  if (own.record && (staging.Exists() || !targets.empty())) return &own.record->settings;
  if (attachment.record) return &attachment.record->settings;
  return creation.record ? &creation.record->settings : nullptr;
}

}  // namespace csi_shim
