#include "store/volume_reader.h"

#include <algorithm>
#include <set>

#include "base/encoding.h"
#include "base/text.h"
#include "store/format_1.h"
#include "store/kubelet_layout.h"
#include "store/record_file.h"
#include "store/staging_record.h"

namespace csi_shim {
namespace {

const VolumeId& VolumeIn(const TargetBody& body) { return body.volume; }
const VolumeId& VolumeIn(const auto& body) { return body.settings.volume; }

// A record that names another volume than its directory does must not send us to that volume.
template <typename Body>
void CheckVolumeIn(Stored<Body>& stored, const Layout& layout, const VolumeKey& key,
                   std::string_view name) {
  if (!stored.body) return;
  if (const auto named = VolumeKey::Of(VolumeIn(*stored.body)); named && *named == key) return;
  stored = {.damage =
                fmt::format("{}: it names another volume", layout.VolumeDirectory(key) / name)};
}

// What a damaged record of the stage may have said: that it was asked for by name, so that no
// unmount undoes it, and that it mounted something, so that a bare staging path is not published.
void AssumeTheSafest(VolumeState& state) {
  RecordOf<StageBody>& stage = state.stage;
  const bool has_lost_progress =
      stage.file.cell.empty() && (!stage.body || stage.file.name == kStageName);
  if (const auto volume = state.Identify(); volume && !stage.body) {
    const Settings* known = state.CurrentSettings();
    stage.body = {known != nullptr ? *known : Settings{*volume}, {.pinned = true}};
  }
  if (has_lost_progress && stage.body && stage.body->settings.options.block != true) {
    stage.staging_mount = {StagingShape::kBelow};
  }
}

// A phase counts only as far as the files that it speaks of can be read.
void SettleDamage(const Layout& layout, VolumeState& state) {
  CheckVolumeIn(state.attachment, layout, state.key, kAttachmentName);
  CheckVolumeIn(state.stage, layout, state.key, kStageName);
  for (Target& target : state.targets) CheckVolumeIn(target, layout, state.key, target.name);
  if (!state.attachment.damage.empty()) state.attachment.phase = Phase::kUncertain;
  if (!state.vol_data.Exists()) {
    state.stage.phase = Phase::kAbsent;
    state.stage.identity.reset();  // A kubelet that undid the stage knew nothing of this record.
    return;
  }
  if (!state.vol_data.body || !state.stage.body) state.stage.phase = Phase::kUncertain;
  if (state.stage.Exists()) AssumeTheSafest(state);
}

// A live target has a link. So if the readable records account for all of the volume's links, the
// damaged ones were released. Nothing else could remove them, since they do not tell their paths.
Result<void> ReleaseUnlinkedDamage(const StateRoot& root, VolumeState& state) {
  std::set<AbsolutePath> explained;
  for (const Target& target : state.targets) {
    if (target.body) explained.insert(root.layout().TargetLink(target.body->path));
  }
  for (const std::string& group : CSI_TRY(root.disk().List(root.layout().TargetLinks()))) {
    for (const std::string& name : CSI_TRY(root.disk().List(root.layout().TargetLinks() / group))) {
      const AbsolutePath link = root.layout().TargetLinks() / group / name;
      if (!explained.contains(link) && CSI_TRY(root.disk().ReadLink(link)) == state.key.str())
        return {};
    }
  }
  for (Target& target : state.targets) target.released |= !target.body;
  return {};
}

Result<void> ReadOwnFiles(const StateRoot& root, VolumeState& state) {
  constexpr std::size_t kHashDigits = 64;
  const AbsolutePath directory = root.layout().VolumeDirectory(state.key);
  std::vector<std::string> others;
  for (const std::string& name : CSI_TRY(root.disk().List(directory))) {
    if (name == kAttachmentName) {
      state.attachment = ReadRecord<AttachmentBody>(root, directory / name);
    } else if (name == kStageName) {
      state.stage = ReadRecord<StageBody>(root, directory / name);
    } else if (name == kCreationName) {
      state.creation = ReadCreation(root, state.key);
    } else if (name == kGrowthName) {
      const auto growth = ReadBody<PendingGrowth>(root.disk(), directory / name).body;
      if (growth) state.pending_size = growth->bytes;
    } else if (name.size() == kHashDigits && name.find('.') == std::string::npos) {
      Target target = {ReadRecord<TargetBody>(root, directory / name)};
      if (target.Exists()) state.targets.push_back(std::move(target));
    } else {
      others.push_back(name);
    }
  }
  if (!others.empty()) ReadFormat1(root, others, state);
  SettleDamage(root.layout(), state);
  if (std::ranges::any_of(state.targets, [](const Target& target) { return !target.body; })) {
    std::ignore = ReleaseUnlinkedDamage(root, state);
  }
  return {};
}

// Kubelet can publish again at a path that we released.
void AddPodUsers(const std::vector<Target>& users, VolumeState& state) {
  if (users.empty()) return;
  std::erase_if(state.targets, [&](const Target& own) {
    return std::ranges::count(users, own.name, &Target::name) > 0;
  });
  state.targets.insert(state.targets.end(), users.begin(), users.end());
}

// One that is named after its PV: in kubelet's older layout, or a raw device's.
struct LegacyStaging {
  AbsolutePath path;
  Stored<VolumeId> vol_data;
};

Result<std::vector<LegacyStaging>> ReadLegacyStagings(const StateRoot& root) {
  const AbsolutePath legacy = root.layout().CsiStaging() / kLegacyDirectory;
  std::vector<LegacyStaging> found;
  const auto names = CSI_TRY(root.disk().List(legacy));
  for (const std::string& name : names) {
    const AbsolutePath path = legacy / name / kStagingName;
    found.push_back({path, ReadStagingRecord(root.disk(), RecordBeside(path))});
  }
  const auto blocks = CSI_TRY(BlockStagingPaths(root));
  for (const AbsolutePath& path : blocks) {
    found.push_back({path, ReadStagingRecord(root.disk(), RecordBeside(path))});
  }
  return found;
}

VolumeState Unreadable(const Layout& layout, const VolumeKey& key, const AbsolutePath& path,
                       const Error& error) {
  VolumeState state = EmptyState(layout, key, path);
  state.vol_data.damage = error.message;
  state.stage.phase = Phase::kUncertain;
  return state;
}

// The directories that hold one directory per volume.
Result<std::vector<AbsolutePath>> DriverDirectories(const StateRoot& root) {
  const Layout& layout = root.layout();
  std::vector<AbsolutePath> directories;
  for (const AbsolutePath& top : {layout.CsiStaging(), layout.FlexStaging(), layout.Volumes()}) {
    const auto names = CSI_TRY(root.disk().List(top));
    for (const std::string& name : names) directories.push_back(top / name);
  }
  std::erase(directories, layout.BlockVolumes());
  return directories;
}

Result<VolumeState> ReadWithoutPods(const StateRoot& root, const VolumeKey& key,
                                    const std::optional<AbsolutePath>& staging_path) {
  VolumeState state = EmptyState(root.layout(), key, staging_path);
  state.vol_data = ReadStagingRecord(root.disk(), RecordBeside(state.staging_path));
  if (!staging_path && !state.vol_data.Exists()) {
    auto stagings = CSI_TRY(ReadLegacyStagings(root));
    for (auto& [path, stored] : stagings) {
      if (!stored.body || *VolumeKey::Of(*stored.body) != key) continue;
      state = EmptyState(root.layout(), key, path);
      state.vol_data = std::move(stored);
      break;
    }
  }
  CSI_TRY(ReadOwnFiles(root, state));
  return state;
}

}  // namespace

VolumeState EmptyState(const Layout& layout, const VolumeKey& key,
                       const std::optional<AbsolutePath>& staging_path) {
  const AbsolutePath path = staging_path ? *staging_path : layout.StagingPath(key);
  VolumeState state = {
      .key = key, .staging_path = path, .place = PlaceOfStaging(layout, key, path)};
  state.attachment.name = kAttachmentName;
  state.stage.name = kStageName;
  return state;
}

Result<VolumeState> ReadVolume(const StateRoot& root, const VolumeKey& key,
                               const std::optional<AbsolutePath>& staging_path) {
  VolumeState state = CSI_TRY(ReadWithoutPods(root, key, staging_path));
  AddPodUsers(
      CSI_TRY(ReadPodUsers(root, [&](const VolumeKey& other) { return other == key; }))[key],
      state);
  return state;
}

Result<std::vector<VolumeState>> ReadAllVolumes(const StateRoot& root) {
  return ReadAllVolumes(root, CSI_TRY(ReadKubeletTree(root)));
}

Result<std::vector<VolumeState>> ReadAllVolumes(const StateRoot& root, const KubeletTree& tree,
                                                const KeyFilter& is_unchanged) {
  CSI_TRY(root.CheckFormat());
  std::vector<VolumeState> volumes;
  std::set<VolumeKey> places;
  for (const auto& entry : tree.users) places.insert(entry.first);
  const auto directories = CSI_TRY(DriverDirectories(root));
  for (const AbsolutePath& directory : directories) {
    const auto names = root.disk().List(directory);
    if (!names) {
      const auto key = VolumeKey::FromDirectories(directory.Name(), "*");
      volumes.push_back(Unreadable(root.layout(), key, directory, names.error()));
      continue;
    }
    for (const std::string& name : *names) {
      VolumeKey key = VolumeKey::FromDirectories(directory.Name(), name);
      if (!is_unchanged || !is_unchanged(key)) places.insert(std::move(key));
    }
  }

  std::set<VolumeKey> staged_the_old_way;
  const auto read = [&](const VolumeKey& key, const AbsolutePath& path) {
    auto state = ReadWithoutPods(root, key, path);
    volumes.push_back(state ? std::move(*state)
                            : Unreadable(root.layout(), key, path, state.error()));
    const auto users = tree.users.find(key);
    if (users != tree.users.end()) AddPodUsers(users->second, volumes.back());
  };
  const auto stagings = CSI_TRY(ReadLegacyStagings(root));
  for (const auto& [path, stored] : stagings) {
    if (!stored.body) {
      places.insert(*root.layout().KeyOfStagingPath(path));
      continue;
    }
    const VolumeKey key = *VolumeKey::Of(*stored.body);
    places.erase(*root.layout().KeyOfStagingPath(path));
    staged_the_old_way.insert(key);
    read(key, path);
  }
  for (const VolumeKey& key : places) {
    const AbsolutePath path = root.layout().StagingPath(key);
    if (staged_the_old_way.contains(key)) {
      const auto kind = root.disk().KindOf(path.Parent());
      if (kind && *kind == FileKind::kMissing) continue;
    }
    read(key, path);
  }
  std::ranges::stable_sort(volumes, {}, &VolumeState::key);
  return volumes;
}

Result<std::vector<VolumeState>> ReadVolumesWithHandle(const StateRoot& root,
                                                       std::string_view handle) {
  CSI_TRY(root.CheckFormat());
  const std::string hash = Sha256Hex(handle);
  std::set<VolumeKey> keys;
  const auto directories = CSI_TRY(DriverDirectories(root));
  for (const AbsolutePath& directory : directories) {
    if (CSI_TRY(root.disk().KindOf(directory / hash)) == FileKind::kMissing) continue;
    keys.insert(VolumeKey::FromDirectories(directory.Name(), hash));
  }
  const auto stagings = CSI_TRY(ReadLegacyStagings(root));
  for (const auto& [path, stored] : stagings) {
    if (stored.body && stored.body->handle == handle) keys.insert(*VolumeKey::Of(*stored.body));
  }
  auto users = CSI_TRY(
      ReadPodUsers(root, [&](const VolumeKey& key) { return key.volume_directory() == hash; }));
  for (const auto& entry : users) keys.insert(entry.first);
  std::vector<VolumeState> volumes;
  volumes.reserve(keys.size());
  for (const VolumeKey& key : keys) {
    volumes.push_back(CSI_TRY(ReadWithoutPods(root, key, std::nullopt)));
    AddPodUsers(users[key], volumes.back());
  }
  return volumes;
}

Stored<CreationRecord> ReadCreation(const StateRoot& root, const VolumeKey& key) {
  auto creation =
      ReadBody<CreationRecord>(root.disk(), root.layout().VolumeDirectory(key) / kCreationName);
  CheckVolumeIn(creation, root.layout(), key, kCreationName);
  return creation;
}

Result<std::size_t> CountAttachments(const StateRoot& root, const VolumeKey& of_same_driver) {
  const AbsolutePath directory = root.layout().VolumeDirectory(of_same_driver).Parent();
  std::size_t count = 0;
  const auto names = CSI_TRY(root.disk().List(directory));
  for (const std::string& name : names) {
    const VolumeKey key = VolumeKey::FromDirectories(directory.Name(), name);
    if (CSI_TRY(root.disk().KindOf(directory / name / kAttachmentName)) != FileKind::kMissing ||
        CSI_TRY(root.disk().KindOf(Format1Attachment(root.layout(), key))) != FileKind::kMissing) {
      ++count;
    }
  }
  return count;
}

}  // namespace csi_shim
