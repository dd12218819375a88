#include "store/volume_reader.h"

#include <algorithm>
#include <set>

#include "base/encoding.h"
#include "base/text.h"
#include "store/kubelet_layout.h"
#include "store/record_codec.h"
#include "store/staging_record.h"
#include "store/volume_files.h"

namespace csi_shim {
namespace {

Phase ReadPhase(const StateRoot& root, const AbsolutePath& link) {
  const auto text = root.disk().ReadLink(link);
  return text && *text ? volume_files::DecodePhase(**text, root.boot_id()) : Phase::kUncertain;
}

std::optional<MountIdentity> ReadIdentity(const StateRoot& root, const AbsolutePath& link) {
  const auto text = root.disk().ReadLink(link);
  return text && *text ? DecodeIdentity(**text) : std::nullopt;
}

const VolumeId& VolumeIn(const CreationRecord& record) { return record.settings.volume; }
const VolumeId& VolumeIn(const VolumeRecord& record) { return record.settings.volume; }
const VolumeId& VolumeIn(const AttachmentRecord& record) { return record.settings.volume; }
const VolumeId& VolumeIn(const TargetRecord& record) { return record.volume; }

// A record that names another volume than its directory does must not send us to that volume.
template <typename Record>
Stored<Record> ReadOwnRecord(const StateRoot& root, const VolumeKey& key, std::string_view name) {
  const AbsolutePath file = root.layout().VolumeDirectory(key) / name;
  Stored<Record> stored = ReadRecord<Record>(root.disk(), file);
  if (!stored.record) return stored;
  const auto named = VolumeKey::Of(VolumeIn(*stored.record));
  if (named && *named == key) return stored;
  return {.damage = fmt::format("{}: it names another volume", file)};
}

void ReadTarget(const StateRoot& root, const std::string& name, VolumeState& state) {
  Target target = {ReadOwnRecord<TargetRecord>(root, state.key, name)};
  if (!target.Exists()) return;
  target.path_hash = name.substr(0, name.find('.'));
  target.released = name.ends_with(volume_files::kReleasedSuffix);
  target.phase =
      ReadPhase(root, root.layout().VolumeDirectory(state.key) /
                          fmt::format("{}{}", target.path_hash, volume_files::kPhaseSuffix));
  // A crash while a released target is mounted again leaves both files. The live one counts.
  const auto twin = std::ranges::find(state.targets, target.path_hash, &Target::path_hash);
  if (twin == state.targets.end()) {
    state.targets.push_back(std::move(target));
  } else if (twin->released) {
    *twin = std::move(target);
  }
}

Phase ReadStagePhase(const StateRoot& root, const VolumeState& state) {
  if (!state.staging.record || !state.own.record) return Phase::kUncertain;
  const Phase phase =
      ReadPhase(root, root.layout().VolumeDirectory(state.key) / volume_files::kStagePhase);
  // Version 0.1.0 also confirmed a stage that it never sent, and only a mount tells them apart.
  return phase == Phase::kDone && !state.own.record->staging_mount ? Phase::kSkipped : phase;
}

// What a damaged volume.json may have said: that the stage was asked for by name, so that no
// unmount undoes it, and that it mounted something, so that a bare staging path is not published.
std::optional<VolumeRecord> SafestRecord(const VolumeState& state) {
  const auto volume = state.Identify();
  if (!volume) return std::nullopt;
  const Settings* known = state.CurrentSettings();
  VolumeRecord record = {known != nullptr ? *known : Settings{*volume}, {.pinned = true}};
  if (record.settings.options.block != true) record.staging_mount = {StagingShape::kBelow};
  return record;
}

void AddNamedDevices(const std::vector<std::string>& names, VolumeRecord& record) {
  for (std::string_view name : names) {
    if (!name.ends_with(volume_files::kDeviceSuffix)) continue;
    name.remove_suffix(volume_files::kDeviceSuffix.size());
    const auto footprint = DecodeFootprint(name);
    if (footprint && std::ranges::count(record.footprints, *footprint) == 0)
      record.footprints.push_back(*footprint);
  }
}

Result<void> ReadOwnFiles(const StateRoot& root, VolumeState& state) {
  const AbsolutePath directory = root.layout().VolumeDirectory(state.key);
  const auto names = CSI_TRY(root.disk().List(directory));
  for (const std::string& name : names) {
    if (name == volume_files::kRecord) {
      state.own = ReadOwnRecord<VolumeRecord>(root, state.key, name);
    } else if (name == volume_files::kCreation) {
      state.creation = ReadCreation(root, state.key);
    } else if (name == volume_files::kAttachment) {
      state.attachment = ReadAttachment(root, state.key);
    } else if (name == volume_files::kPendingSize) {
      const auto text = CSI_TRY(root.disk().ReadLink(directory / name));
      state.pending_size = ParseInteger<std::int64_t>(text.value_or(""));
    } else if (name.ends_with(volume_files::kTargetSuffix) ||
               name.ends_with(volume_files::kReleasedSuffix)) {
      ReadTarget(root, name, state);
    }
  }
  const auto read_identity = [&](const std::string& name) {
    return std::ranges::binary_search(names, name) ? ReadIdentity(root, directory / name)
                                                   : std::nullopt;
  };
  for (Target& target : state.targets) {
    target.identity = read_identity(target.path_hash + std::string(volume_files::kIdentitySuffix));
  }
  if (state.staging.Exists()) {
    state.staging_identity = read_identity(std::string(volume_files::kStageIdentity));
  }
  if (state.attachment.Exists()) {
    state.attach = state.attachment.record ? ReadPhase(root, directory / volume_files::kAttachPhase)
                                           : Phase::kUncertain;
  }
  if (state.staging.Exists()) state.stage = ReadStagePhase(root, state);
  if (!state.own.damage.empty() && state.staging.Exists()) state.own.record = SafestRecord(state);
  if (state.own.record) AddNamedDevices(names, *state.own.record);
  return {};
}

// Kubelet can publish again at a path that we released.
void AddPodUsers(const std::vector<Target>& users, VolumeState& state) {
  if (users.empty()) return;
  std::erase_if(state.targets, [&](const Target& own) {
    return std::ranges::count(users, own.path_hash, &Target::path_hash) > 0;
  });
  state.targets.insert(state.targets.end(), users.begin(), users.end());
}

// One that is named after its PV: in kubelet's older layout, or a raw device's.
struct LegacyStaging {
  AbsolutePath path;
  Stored<VolumeId> record;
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
  state.staging.damage = error.message;
  state.stage = Phase::kUncertain;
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
  state.staging = ReadStagingRecord(root.disk(), RecordBeside(state.staging_path));
  if (!staging_path && !state.staging.Exists()) {
    auto stagings = CSI_TRY(ReadLegacyStagings(root));
    for (auto& [path, stored] : stagings) {
      if (!stored.record || *VolumeKey::Of(*stored.record) != key) continue;
      state = EmptyState(root.layout(), key, path);
      state.staging = std::move(stored);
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
  return {.key = key, .staging_path = path, .place = PlaceOfStaging(layout, key, path)};
}

Result<VolumeState> ReadVolume(const StateRoot& root, const VolumeKey& key,
                               const std::optional<AbsolutePath>& staging_path) {
  VolumeState state = CSI_TRY(ReadWithoutPods(root, key, staging_path));
  AddPodUsers(CSI_TRY(ReadPodUsers(root, key)), state);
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
    if (!stored.record) {
      places.insert(*root.layout().KeyOfStagingPath(path));
      continue;
    }
    const VolumeKey key = *VolumeKey::Of(*stored.record);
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
    if (stored.record && stored.record->handle == handle)
      keys.insert(*VolumeKey::Of(*stored.record));
  }
  const KubeletTree tree = CSI_TRY(ReadKubeletTree(root));
  for (const auto& entry : tree.users) {
    if (entry.first.volume_directory() == hash) keys.insert(entry.first);
  }
  std::vector<VolumeState> volumes;
  volumes.reserve(keys.size());
  for (const VolumeKey& key : keys) volumes.push_back(CSI_TRY(ReadVolume(root, key)));
  return volumes;
}

Stored<CreationRecord> ReadCreation(const StateRoot& root, const VolumeKey& key) {
  return ReadOwnRecord<CreationRecord>(root, key, volume_files::kCreation);
}

Stored<AttachmentRecord> ReadAttachment(const StateRoot& root, const VolumeKey& key) {
  return ReadOwnRecord<AttachmentRecord>(root, key, volume_files::kAttachment);
}

Result<std::size_t> CountAttachments(const StateRoot& root, const VolumeKey& of_same_driver) {
  const AbsolutePath directory = root.layout().VolumeDirectory(of_same_driver).Parent();
  std::size_t count = 0;
  const auto names = CSI_TRY(root.disk().List(directory));
  for (const std::string& name : names) {
    const FileKind kind = CSI_TRY(root.disk().KindOf(directory / name / volume_files::kAttachment));
    if (kind != FileKind::kMissing) ++count;
  }
  return count;
}

}  // namespace csi_shim
