#include "volume/kubelet_layout.h"

#include "base/text.h"

namespace csi_shim {

PodUse FilesystemUse(const Layout& layout, std::string_view pod_uid, std::string_view name) {
  const AbsolutePath pod = layout.Pods() / pod_uid;
  const AbsolutePath directory = pod / "volumes" / kPodPluginDirectory / name;
  return {.pod_uid = std::string(pod_uid),
          .name = std::string(name),
          .target = directory / "mount",
          .record_file = directory / kStagingRecordName,
          .binds = pod / "volume-subpaths" / name};
}

PodUse BlockUse(const Layout& layout, std::string_view pod_uid, std::string_view name) {
  const AbsolutePath blocks = layout.BlockVolumes();
  return {.pod_uid = std::string(pod_uid),
          .name = std::string(name),
          .target = blocks / "publish" / name / pod_uid,
          .record_file = RecordBeside(blocks / "staging" / name),
          .binds = blocks / name / "dev" / pod_uid,
          .block_link = layout.Pods() / pod_uid / kBlockDirectory / kPodPluginDirectory / name};
}

std::optional<PodUse> PodUseAround(const Layout& layout, const AbsolutePath& path) {
  if (path.IsAtOrUnder(layout.Pods())) {
    const auto names = Split(path.RelativeTo(layout.Pods()), '/');
    if (names.size() >= 3 && names[1] == "volume-subpaths") {
      return FilesystemUse(layout, names[0], names[2]);
    }
    if (names.size() < 4 || names[2] != kPodPluginDirectory) return std::nullopt;
    if (names[1] == "volumes") return FilesystemUse(layout, names[0], names[3]);
    if (names[1] == kBlockDirectory) return BlockUse(layout, names[0], names[3]);
  } else if (path.IsAtOrUnder(layout.BlockVolumes())) {
    const auto names = Split(path.RelativeTo(layout.BlockVolumes()), '/');
    if (names.size() < 3 || names[0] == "staging") return std::nullopt;
    if (names[0] == "publish") return BlockUse(layout, names[2], names[1]);
    if (names[1] == "dev") return BlockUse(layout, names[2], names[0]);
  }
  return std::nullopt;
}

VolumeKey StandInKey(const PodUse& use) {
  if (use.block_link) return VolumeKey::FromDirectories(kBlockDirectory, use.name);
  return VolumeKey::FromDirectories(kUnnamedDirectory, fmt::format("{}~{}", use.pod_uid, use.name));
}

std::string DriverOfDirectory(const VolumeKey& key) {
  const std::string& name = key.driver_directory();
  const bool is_by_name =
      name == kLegacyDirectory || name == kBlockDirectory || name == kUnnamedDirectory;
  return is_by_name ? "" : key.DriverName();
}

std::optional<std::string> NameInStagingPath(const Layout& layout, const AbsolutePath& staging) {
  const auto place = layout.KeyOfStagingPath(staging);
  if (!place) return std::nullopt;
  const std::string& directory = place->driver_directory();
  if (directory != kLegacyDirectory && directory != kBlockDirectory) return std::nullopt;
  return place->volume_directory();
}

std::vector<AbsolutePath> DirectoriesOfStage(const Layout& layout, const AbsolutePath& staging) {
  const AbsolutePath blocks = layout.BlockVolumes();
  if (staging.Parent() != blocks / "staging") return {staging, staging.Parent()};
  const AbsolutePath own = blocks / staging.Name();
  return {staging, blocks / "publish" / staging.Name(), own / "dev", own / "data", own};
}

}  // namespace csi_shim
