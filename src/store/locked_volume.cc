#include "store/locked_volume.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "base/check.h"
#include "base/encoding.h"
#include "base/units.h"
#include "os/atomic_file.h"
#include "os/lock_wait.h"
#include "store/format_1.h"
#include "store/kubelet_layout.h"
#include "store/kubelet_tree.h"
#include "store/record_file.h"
#include "store/staging_record.h"
#include "store/target_links.h"
#include "store/volume_names.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

Result<void> Recording(Result<void> written) {
  if (written) return {};
  return CannotRecord(written.error());
}

// The part of the progress that is still of use after a power cut.
auto LastingPartOf(const Progress& progress) {
  return std::tuple(progress.released, progress.staging_mount.shape, progress.repeated_publishes,
                    progress.publishes_unsealed == true, progress.drivers_files);
}

std::string LockNameOf(const VolumeKey& key) { return "volume " + key.str(); }

}  // namespace

Result<std::unique_ptr<FileLock>> LockVolume(StateRoot& root, const VolumeKey& key,
                                             const Call& call) {
  return root.Lock(LockNameOf(key), call);
}

bool IsVolumeLocked(const StateRoot& root, const VolumeKey& key) {
  return IsByteLocked(root.layout().LockFile(), LockOffsetOf(LockNameOf(key)));
}

LockedVolume::LockedVolume(StateRoot& root, std::unique_ptr<FileLock> lock, VolumeState state)
    : root_(&root),
      lock_(std::move(lock)),
      state_(std::move(state)),
      has_durable_directory_(state_.attachment.Exists() || state_.stage.Exists()) {}

Result<LockedVolume> LockedVolume::Open(StateRoot& root, const VolumeKey& key, const Call& call,
                                        const std::optional<AbsolutePath>& staging_path) {
  CSI_TRY(root.CheckFormat());
  auto lock = CSI_TRY(LockVolume(root, key, call));
  VolumeState state = CSI_TRY(ReadVolume(root, key, staging_path));
  return LockedVolume(root, std::move(lock), std::move(state));
}

Result<LockedVolume> LockedVolume::Peek(StateRoot& root, const VolumeKey& key,
                                        const std::optional<AbsolutePath>& staging_path) {
  CSI_TRY(root.CheckFormat());
  VolumeState state = CSI_TRY(ReadVolume(root, key, staging_path));
  return LockedVolume(root, nullptr, std::move(state));
}

Target& LockedVolume::TargetAt(const AbsolutePath& path) {
  CSI_CHECK(state_.FindTarget(path) != nullptr);
  return const_cast<Target&>(*state_.FindTarget(path));
}

Result<std::vector<AbsolutePath>> LockedVolume::MakeDirectory() {
  CSI_CHECK(lock_ != nullptr);
  if (has_durable_directory_) return std::vector<AbsolutePath>();
  CSI_TRY(root_->MakeVolumeDirectory(state_.key));
  return std::vector{Directory().Parent()};
}

Result<void> LockedVolume::Write(Record& record, const std::vector<AbsolutePath>& sync_first) {
  std::vector<AbsolutePath> before = CSI_TRY(MakeDirectory());
  before.insert(before.end(), sync_first.begin(), sync_first.end());
  CSI_TRY(WriteRecord(*root_, Directory(), record, Temporary(), before));
  has_durable_directory_ = true;
  is_synced_ = false;
  if (record.file.outdated.empty()) return {};
  CSI_TRY(Sync());
  return RemoveOutdated(record);
}

template <typename Body>
Result<void> LockedVolume::Save(RecordOf<Body>& record, const Body& body,
                                const std::vector<AbsolutePath>& sync_first) {
  if (record.body == body && record.damage.empty()) return {};
  RecordOf<Body> next = record;
  static_cast<Stored<Body>&>(next) = {.body = body};
  next.file = {.body = EncodeJson(body), .outdated = record.file.outdated};
  const Result<void> written = Write(next, sync_first);
  if (next.file.cell_bytes > 0) record = std::move(next);
  return Recording(written);
}

Result<void> LockedVolume::Sync() {
  if (is_synced_) return {};
  CSI_TRY(SyncIfPresent(disk(), {Directory()}));
  for (const Target& target : state_.targets) {
    if (target.released && !target.pod)
      CSI_TRY(SyncIfPresent(disk(), {Directory() / target.file.name}));
  }
  is_synced_ = true;
  return {};
}

Result<void> LockedVolume::WriteProgress(Record& record, bool syncs) {
  CSI_CHECK(lock_ != nullptr);
  // Whoever wrote the file may have died short of syncing its name, and a power cut would then
  // bring back its predecessor. So a file that has been overwritten is known to be durable.
  if (!record.file.name.empty() && record.file.sequence <= 1) CSI_TRY(Sync());
  if (CSI_TRY(OverwriteProgress(*root_, Directory(), record, syncs))) return {};
  // It is in format 1, damaged or marked, or its cells are too small.
  CSI_TRY(Write(record, {}));
  return Sync();
}

Result<void> LockedVolume::Update(const Record& record,
                                  const std::function<void(Progress&)>& change) {
  auto& own = const_cast<Record&>(record);
  const Progress before = static_cast<const Progress&>(record);
  change(own);
  // A kubelet's record has no progress, and so is always uncertain.
  if (record.file.name.empty() && record.file.body.empty()) return {};
  const Result<void> written = WriteProgress(own, LastingPartOf(before) != LastingPartOf(record));
  if (!written && record.phase != before.phase && MayHaveActed(record.phase))
    own.phase = Phase::kUncertain;
  return Recording(written);
}

Result<void> LockedVolume::SetPhase(const Record& record, Phase phase) {
  Result<void> written = Update(record, [&](Progress& progress) { progress.phase = phase; });
  if (written || (phase != Phase::kUncertain && phase != Phase::kUndone)) return written;
  if (record.file.name.empty()) return {};
  return MarkInMode(disk(), Directory(), const_cast<Record&>(record)) ? Result<void>() : written;
}

Result<void> LockedVolume::RemoveOutdated(Record& record) {
  for (const std::string& name : record.file.outdated) {
    const Result<void> removed = disk().Unlink(Directory() / name);
    if (!removed && removed.error().os_error != EISDIR) return removed;
  }
  record.file.outdated.clear();
  return {};
}

Result<void> LockedVolume::Remove(Record& record) {
  CSI_TRY(RemoveOutdated(record));
  CSI_TRY(disk().Unlink(Directory() / record.name));
  static_cast<Progress&>(record) = {};
  record.file = {};
  return {};
}

Result<void> LockedVolume::SaveAttachment(const AttachmentBody& body) {
  RecordOf<AttachmentBody>& attachment = state_.attachment;
  Result<void> saved = Save(attachment, body);
  if (attachment.phase == Phase::kAbsent && attachment.Exists()) attachment.phase = Phase::kUnsent;
  return saved;
}

Result<void> LockedVolume::RemoveAttachment() {
  CSI_TRY(Remove(state_.attachment));
  static_cast<Stored<AttachmentBody>&>(state_.attachment) = {};
  return SyncIfPresent(disk(), {Directory()});
}

Result<void> LockedVolume::SaveStage(const StageBody& body) {
  // What an earlier stage of the volume has left says nothing of this one.
  if (!state_.IsRecordedInUse() && state_.stage.Exists()) {
    CSI_TRY(Update(state_.stage, [](Progress& progress) { progress = {}; }));
  }
  return Save(state_.stage, body);
}

void LockedVolume::AdoptStage(const VolumeId& volume) {
  RecordOf<StageBody>& stage = state_.stage;
  if (!stage.body) stage.body = {.settings = {volume}};
  if (stage.file.body.empty()) stage.file.body = EncodeJson(*stage.body);
}

void LockedVolume::ConvertIfPossible() {
  const auto convert = [&](auto& record) {
    if (record.body && record.file.cell_bytes == 0 && !record.file.name.empty())
      std::ignore = Write(record, {});
  };
  convert(state_.attachment);
  convert(state_.stage);
  std::ranges::for_each(state_.targets, convert);
}

Result<void> LockedVolume::RemoveUnusedStage() {
  if (state_.vol_data.Exists() || !state_.targets.empty()) return {};
  if (state_.stage.Exists() || !state_.stage.file.outdated.empty()) CSI_TRY(Remove(state_.stage));
  static_cast<Stored<StageBody>&>(state_.stage) = {};
  if (state_.attachment.Exists() || state_.creation.Exists()) return {};
  has_durable_directory_ = false;
  std::ignore = disk().RemoveEmptyDirectory(Directory());
  return {};
}

Result<void> LockedVolume::SaveVolData(const VolumeId& volume) {
  const AbsolutePath file = RecordBeside(state_.staging_path);
  const AbsolutePath directory = file.Parent();
  const auto write = [&]() -> Result<void> {
    // Kubelet, or a process that died, may have written it and not synced it.
    if (state_.vol_data.body == volume)
      return disk().SyncAll({file, directory, directory.Parent()});
    CSI_TRY(MakeDirectory());
    CSI_TRY(MakeDirectories(disk(), directory.Parent(), 0750));
    CSI_TRY(disk().MakeDirectory(directory, 0750));
    // The temporary file is in our own directory, so a crash leaves nothing in kubelet's.
    CSI_TRY(WriteAtomically(disk(), file, Temporary(), EncodeStagingRecord(volume), {0644},
                            {directory.Parent()}));
    state_.vol_data = {.body = volume};
    return disk().Sync(directory);
  };
  Result<void> saved = SetPhase(state_.stage, Phase::kUncertain);
  if (saved) saved = Recording(Sync());
  if (saved) saved = Recording(write());
  if (!state_.vol_data.Exists()) state_.stage.phase = Phase::kAbsent;
  CSI_TRY(saved);
  return Recording(disk().MakeDirectory(state_.staging_path, 0750));
}

Result<bool> LockedVolume::RemoveVolData() {
  const AbsolutePath file = RecordBeside(state_.staging_path);
  const auto emptied = disk().RemoveEmptyDirectory(state_.staging_path);
  const int problem = emptied ? 0 : emptied.error().os_error;
  if (!emptied && problem != ENOTEMPTY && problem != ENOTDIR) return emptied.error();
  state_.stage.identity.reset();
  if (state_.vol_data.Exists()) CSI_TRY(SetPhase(state_.stage, Phase::kUncertain));
  CSI_TRY(disk().Unlink(TemporaryBeside(file)));
  CSI_TRY(disk().Unlink(file));
  CSI_TRY(SyncIfPresent(disk(), {file.Parent()}));
  state_.vol_data = {};
  state_.stage.phase = Phase::kAbsent;
  return emptied && std::ranges::all_of(DirectoriesOfStage(root_->layout(), state_.staging_path),
                                        [&](const AbsolutePath& directory) {
                                          return directory == state_.staging_path ||
                                                 disk().RemoveEmptyDirectory(directory);
                                        });
}

Result<std::vector<AbsolutePath>> LockedVolume::Link(const AbsolutePath& path) {
  // A live record with no link could never be unmounted, so no power cut may bring one back.
  if (const auto earlier = CSI_TRY(ReadTargetLink(*root_, path))) {
    const AbsolutePath directory = root_->layout().VolumeDirectory(*earlier);
    const std::string hash = Sha256Hex(path.str());
    CSI_TRY(SyncIfPresent(
        disk(), {directory / hash, Format1Target(root_->layout(), *earlier, hash), directory}));
  }
  if (const auto linked = WriteUnsyncedTargetLink(*root_, path, state_.key); !linked) {
    return CannotRecord(linked.error());
  }
  return std::vector{root_->layout().TargetLink(path).Parent(), root_->layout().TargetLinks()};
}

Result<void> LockedVolume::AddTarget(const TargetBody& body, const StageBody& stage,
                                     const Call& call) {
  const auto path_lock = CSI_TRY(LockTargetPath(*root_, body.path, call));
  CSI_TRY(CheckPathIsFree(*root_, body.path, state_.key));
  // The link comes first, since it is how an unmount finds all else.
  const auto link_directories = CSI_TRY(Link(body.path));
  CSI_TRY(SaveStage(stage));
  Target target;
  target.name = Sha256Hex(body.path.str());
  target.phase = Phase::kUnsent;
  if (const Target* released = state_.FindTarget(body.path)) {
    target.repeated_publishes = released->repeated_publishes;
    target.file.outdated = released->file.outdated;
  }
  const Result<void> saved = Save(target, body, link_directories);
  if (target.Exists()) {
    std::erase_if(state_.targets, [&](const Target& other) { return other.name == target.name; });
    state_.targets.push_back(std::move(target));
  }
  CSI_TRY(saved);
  // Of two nested paths that are linked at once, each now sees the other.
  return CheckNotNested(*root_, body.path);
}

Result<void> LockedVolume::SaveTarget(const TargetBody& body) {
  Target& target = TargetAt(body.path);
  return target.pod ? Result<void>() : Save(target, body);
}

Result<void> LockedVolume::ReleaseTarget(const AbsolutePath& path) {
  Target& target = TargetAt(path);
  if (target.pod) return ReleasePodTarget(target);
  Result<void> released = Update(target, [](Progress& progress) { progress.released = true; });
  if (released || MarkInMode(disk(), Directory(), target)) return {};
  target.released = false;
  return released;
}

Result<void> LockedVolume::ReleasePodTarget(Target& target) {
  const PodUse use = target.pod.value();
  // A released record of our own lets a repeated unmount finish.
  const auto remember = [&]() -> Result<void> {
    const auto path_lock =
        CSI_TRY(LockTargetPath(*root_, use.target, {.timeout = std::chrono::seconds(1)}));
    Target own = target;
    own.body.reset();
    own.pod.reset();
    own.released = true;
    CSI_TRY(Save(own, target.body.value(), CSI_TRY(Link(use.target))));
    target = std::move(own);
    return Sync();
  };
  // A full disk must not stop a teardown.
  if (target.body) std::ignore = remember();
  CSI_TRY(RemovePodRecord(disk(), use));
  target.released = true;
  return {};
}

Result<void> LockedVolume::RemoveTargetRecord(const std::string& name) {
  const auto target = std::ranges::find(state_.targets, name, &Target::name);
  if (target == state_.targets.end()) return {};
  CSI_TRY(Remove(*target));
  state_.targets.erase(target);
  return {};
}

Result<void> LockedVolume::RemoveOtherTarget(const std::string& name, const Call& call) {
  if (const auto path = std::ranges::find(state_.targets, name, &Target::name)->Path()) {
    const auto path_lock = CSI_TRY(LockTargetPath(*root_, *path, call));
    CSI_TRY(Sync());  // The release must outlast the link.
    CSI_TRY(RemoveTargetLink(*root_, *path, state_.key));
  }
  return RemoveTargetRecord(name);
}

Result<void> LockedVolume::RemoveTarget(const AbsolutePath& path, const Call& call) {
  // Where a kubelet's record was all there is, the disk may have had no room for the lock file.
  const Target* target = state_.FindTarget(path);
  std::unique_ptr<FileLock> path_lock;
  if (target == nullptr || !target->pod) path_lock = CSI_TRY(LockTargetPath(*root_, path, call));
  if (target == nullptr) CSI_TRY(Sync());  // The record's removal must outlast the link.
  CSI_TRY(RemoveTargetRecord(Sha256Hex(path.str())));
  // The link goes last, since it is how a repeated unmount finds this directory.
  CSI_TRY(RemoveUnusedStage());
  return RemoveTargetLink(*root_, path, state_.key);
}

Result<void> LockedVolume::WritePlain(std::string_view name, const std::string& json) {
  if (json.size() > kLargestRecord)
    return Failed("{} would be over {}", name, FormatSize(kLargestRecord));
  const auto sync_first = CSI_TRY(MakeDirectory());
  CSI_TRY(root_->RaiseFormat(Temporary()));
  CSI_TRY(WriteAtomically(disk(), Directory() / name, Temporary(), json + "\n", {}, sync_first));
  return disk().Sync(Directory());
}

Result<void> LockedVolume::SaveCreation(const CreationRecord& record) {
  CSI_TRY(Recording(IndexName(*root_, record)));
  CSI_TRY(Recording(WritePlain(kCreationName, EncodeJson(record))));
  state_.creation = {.body = record};
  return {};
}

Result<void> LockedVolume::SavePendingSize(std::optional<std::int64_t> bytes) {
  if (state_.pending_size == bytes) return {};
  if (bytes) CSI_TRY(Recording(WritePlain(kGrowthName, EncodeJson(PendingGrowth{*bytes}))));
  CSI_TRY(disk().Unlink(Format1Growth(root_->layout(), state_.key)));
  if (!bytes) CSI_TRY(disk().Unlink(Directory() / kGrowthName));
  state_.pending_size = bytes;
  return {};
}

Result<void> LockedVolume::ForgetCreation() {
  CSI_TRY(SavePendingSize(std::nullopt));
  CSI_TRY(disk().Unlink(Directory() / kGrowthName));
  CSI_TRY(disk().Unlink(Directory() / kCreationName));
  if (const auto record = std::exchange(state_.creation, {}).body)
    CSI_TRY(UnindexName(*root_, *record));
  return SyncIfPresent(disk(), {Directory()});
}

}  // namespace csi_shim
