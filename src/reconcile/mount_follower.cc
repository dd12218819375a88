#include "reconcile/mount_follower.h"

#include <algorithm>

namespace csi_shim {

void MountFollower::Follow(const MountTable& mounts, const VolumeState& state) {
  auto stamps = std::make_shared<Stamps>(Stamps{state.key});
  const auto add = [&](const AbsolutePath& path) {
    stamps->by_path.emplace_back(path, mounts.StampAt(path));
  };
  if (state.vol_data.Exists() && state.stage.phase != Phase::kSkipped) add(state.staging_path);
  for (const Target* user : state.Users()) {
    if (const auto path = user->Path()) add(*path);
  }
  if (stamps->by_path.empty()) return;
  const MutexLock lock(mutex_);
  followed_[state.key] = std::move(stamps);
}

void MountFollower::Ignore(const VolumeKey& key) {
  const MutexLock lock(mutex_);
  followed_.erase(key);
}

std::vector<VolumeKey> MountFollower::FindChanged(const MountTable& mounts) {
  std::vector<std::shared_ptr<const Stamps>> volumes;
  MutexLock lock(mutex_);
  volumes.reserve(followed_.size());
  for (const auto& entry : followed_) volumes.push_back(entry.second);
  lock.unlock();
  std::erase_if(volumes, [&](const auto& volume) {
    return std::ranges::all_of(volume->by_path, [&](const auto& stamp) {
      return mounts.StampAt(stamp.first) == stamp.second;
    });
  });

  std::vector<VolumeKey> keys;
  lock.lock();
  for (const auto& volume : volumes) {
    const auto now = followed_.find(volume->key);
    if (now == followed_.end() || now->second != volume) continue;
    followed_.erase(now);
    keys.push_back(volume->key);
  }
  return keys;
}

}  // namespace csi_shim
