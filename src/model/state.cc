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
  if (body) return body->path;
  return pod ? std::optional(pod->target) : std::nullopt;
}

std::string Target::Describe() const {
  return body ? body->path.str() : fmt::format("a target whose record is damaged ({})", damage);
}

std::optional<VolumeId> VolumeState::Identify() const {
  if (stage.body) return stage.body->settings.volume;
  if (attachment.body) return attachment.body->settings.volume;
  if (creation.body) return creation.body->settings.volume;
  for (const Target& target : targets) {
    if (target.body) return target.body->volume;
  }
  return StagingIsMisplaced() ? std::nullopt : vol_data.body;
}

bool VolumeState::StagingIsMisplaced() const {
  return vol_data.body && !HasKey(*vol_data.body, key);
}

const Target* VolumeState::FindTarget(const AbsolutePath& path) const {
  const auto found = std::ranges::find(targets, Sha256Hex(path.str()), &Target::name);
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
  return vol_data.Exists() || std::ranges::any_of(targets, [](const Target& target) {
           return !target.released && MayHaveActed(target.phase);
         });
}

bool VolumeState::IsKubelets() const {
  // A teardown of ours may have noted its device, in a record that names no endpoint.
  return (vol_data.Exists() && (!stage.body || stage.body->settings.endpoints.node.empty())) ||
         std::ranges::any_of(targets, [](const Target& target) { return target.pod.has_value(); });
}

const StagingMount* VolumeState::ConfirmedMount() const {
  return stage.staging_mount.shape == StagingShape::kNothing ? nullptr : &stage.staging_mount;
}

const MountIdentity* VolumeState::IdentityAt(const AbsolutePath& path) const {
  if (path == staging_path) return stage.identity ? &*stage.identity : nullptr;
  const Target* user = FindUser(path);
  return user != nullptr && user->identity ? &*user->identity : nullptr;
}

std::vector<Footprint> VolumeState::Footprints(std::string_view boot_id) const {
  std::vector<Footprint> footprints = stage.footprints;
  std::erase_if(footprints,
                [&](const Footprint& footprint) { return footprint.boot_id != boot_id; });
  return footprints;
}

const Settings* VolumeState::CurrentSettings() const {
  if (stage.body && (vol_data.Exists() || !targets.empty())) return &stage.body->settings;
  if (attachment.body) return &attachment.body->settings;
  return creation.body ? &creation.body->settings : nullptr;
}

}  // namespace csi_shim
