#include "store/kubelet_layout.h"

#include "base/encoding.h"
#include "base/text.h"

namespace csi_shim {
namespace {

constexpr std::string_view kPodPluginDirectory = "kubernetes.io~csi";
// Stands for the driver in the key of a pod's volume that no record names. No driver has this name.
constexpr std::string_view kUnnamedDirectory = "_pods";

bool IsNamedAfterPv(const VolumeKey& key) {
  return key.driver_directory() == kLegacyDirectory || key.driver_directory() == kBlockDirectory;
}

}  // namespace

PodUse FilesystemUse(const Layout& layout, std::string_view pod_uid, std::string_view name) {
  const AbsolutePath pod = layout.Pods() / pod_uid;
  const AbsolutePath directory = pod / "volumes" / kPodPluginDirectory / name;
  return {.pod_uid = std::string(pod_uid),
          .name = std::string(name),
          .pod_directory = pod,
          .target = directory / "mount",
          .record_file = directory / kStagingRecordName,
          .binds = pod / "volume-subpaths" / name};
}

PodUse BlockUse(const Layout& layout, std::string_view pod_uid, std::string_view name) {
  const AbsolutePath blocks = layout.BlockVolumes();
  return {.pod_uid = std::string(pod_uid),
          .name = std::string(name),
          .pod_directory = layout.Pods() / pod_uid,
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

bool IsKubeletsToClean(const Layout& layout, const AbsolutePath& path) {
  return path.IsAtOrUnder(layout.Pods()) || path.IsAtOrUnder(layout.BlockVolumes()) ||
         path.str().find(fmt::format("/volumes/{}/", kPodPluginDirectory)) != std::string::npos;
}

std::string InlineHandleOf(const PodUse& use) { return "csi-" + Sha256Hex(use.pod_uid + use.name); }

VolumeKey StandInKey(const PodUse& use) {
  if (use.block_link) return VolumeKey::FromDirectories(kBlockDirectory, use.name);
  return VolumeKey::FromDirectories(kUnnamedDirectory, fmt::format("{}~{}", use.pod_uid, use.name));
}

std::vector<AbsolutePath> DirectoriesOfPod(const Layout& layout, std::string_view pod_uid) {
  const AbsolutePath filesystems = FilesystemUse(layout, pod_uid, "*").target.Parent().Parent();
  const AbsolutePath devices = BlockUse(layout, pod_uid, "*").block_link->Parent();
  return {filesystems, filesystems.Parent(), devices, devices.Parent(), layout.Pods() / pod_uid};
}

// Kubelet binds <uid>/etc-hosts or a file of <uid>/containers into each container that it starts.
std::optional<std::string> PodOfContainerFile(const AbsolutePath& pods, const AbsolutePath& file) {
  if (!file.IsAtOrUnder(pods)) return std::nullopt;
  const auto names = Split(file.RelativeTo(pods), '/');
  if (names.size() < 2 || (names[1] != "etc-hosts" && names[1] != "containers"))
    return std::nullopt;
  return std::string(names[0]);
}

bool IsInPodVolume(const Layout& layout, const AbsolutePath& path) {
  if (!path.IsAtOrUnder(layout.Pods())) return false;
  const auto names = Split(path.RelativeTo(layout.Pods()), '/');
  return names.size() >= 4 && names[1] == "volumes";
}

std::optional<std::string> PodOfInTreeVolume(const Layout& layout, const AbsolutePath& path) {
  if (!IsInPodVolume(layout, path)) return std::nullopt;
  const auto names = Split(path.RelativeTo(layout.Pods()), '/');
  if (names.size() != 4 || names[2] == kPodPluginDirectory) return std::nullopt;
  return std::string(names[0]);
}

StagingPlace PlaceOfStaging(const Layout& layout, const VolumeKey& key,
                            const AbsolutePath& staging) {
  StagingPlace place = {.exists = key.driver_directory() != kUnnamedDirectory};
  if (place.exists && !IsNamedAfterPv(key)) place.driver = key.DriverName();
  if (const auto spelled = layout.KeyOfStagingPath(staging); spelled && IsNamedAfterPv(*spelled)) {
    place.pv_name = spelled->volume_directory();
    place.is_raw_block = spelled->driver_directory() == kBlockDirectory;
  }
  return place;
}

std::vector<AbsolutePath> DirectoriesOfStage(const Layout& layout, const AbsolutePath& staging) {
  const AbsolutePath blocks = layout.BlockVolumes();
  if (staging.Parent() != blocks / "staging") return {staging, staging.Parent()};
  const AbsolutePath own = blocks / staging.Name();
  return {staging, blocks / "publish" / staging.Name(), own / "dev", own / "data", own};
}

}  // namespace csi_shim
