#include "library/usage.h"

#include <atomic>
#include <thread>

#include "os/filesystem_space.h"

namespace csi_shim {

std::optional<AbsolutePath> WhereToMeasure(const MountTable& mounts, const VolumeReport& volume) {
  std::vector<std::string> paths;
  for (const TargetReport& target : volume.targets) {
    if (target.state == ListedState::kPublished) paths.push_back(target.path);
  }
  if (volume.in_use) paths.push_back(volume.staging_path);
  for (const std::string& text : paths) {
    if (const auto path = AbsolutePath::Parse(text); path && mounts.StampAt(*path) != 0)
      return *path;
  }
  return std::nullopt;
}

std::vector<VolumeStats> MeasureInKernel(const std::vector<AbsolutePath>& paths, const Call& call) {
  const auto amounts = [](std::uint64_t total, std::uint64_t used, std::uint64_t available) {
    const Amounts all = {static_cast<std::int64_t>(total), static_cast<std::int64_t>(used),
                         static_cast<std::int64_t>(available)};
    return total == 0 ? std::nullopt : std::optional(all);
  };
  std::vector<VolumeStats> all;
  for (const auto& space : MeasureSpace(paths, call)) {
    all.push_back(
        space ? VolumeStats{amounts(space->bytes, space->used_bytes, space->free_bytes),
                            amounts(space->inodes, space->inodes - space->free_inodes,
                                    space->free_inodes)}
              : VolumeStats{.condition = {{true, "its filesystem fails or does not answer"}}});
  }
  return all;
}

void AskDriversForStats(const Mounter& mounter, const std::vector<VolumeStatus>& volumes,
                        const Operation& operation, std::vector<VolumeStats>& stats) {
  std::atomic<std::size_t> next = 0;
  const auto ask = [&] {
    for (std::size_t i = next++; i < volumes.size(); i = next++) {
      // A filesystem that hangs would hang the driver too.
      if (!volumes[i].volume || stats[i].condition) continue;
      const auto said = mounter.Stats(volumes[i].volume.value(), volumes[i].state, operation);
      if (said && said->bytes) stats[i] = *said;
      if (said) stats[i].condition = said->condition;
    }
  };
  constexpr std::size_t kAtOnce = 8;
  std::vector<std::jthread> askers(std::min(kAtOnce, volumes.size()));
  for (std::jthread& asker : askers) asker = std::jthread(ask);
}

}  // namespace csi_shim
