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
#include "store/kubelet_layout.h"
#include "store/record_codec.h"
#include "store/staging_record.h"
#include "store/target_links.h"
#include "store/volume_files.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

Result<void> Recording(Result<void> written) {
  if (written) return {};
  return CannotRecord(written.error());
}

Result<void> CheckSize(const AbsolutePath& file, std::string_view content) {
  if (content.size() <= kLargestRecord) return {};
  return CannotRecord(Failed("{} would be over {}", file.Name(), FormatSize(kLargestRecord)));
}

// That the driver holds nothing is true for this process even if the disk cannot be told.
Phase PhaseWhileWriting(Phase phase) { return MayHaveActed(phase) ? Phase::kUncertain : phase; }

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
    : root_(&root), lock_(std::move(lock)), state_(std::move(state)) {}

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

AbsolutePath LockedVolume::Own(std::string_view name, std::string_view suffix) const {
  return root_->layout().VolumeDirectory(state_.key) / fmt::format("{}{}", name, suffix);
}

Target* LockedVolume::FindTarget(const AbsolutePath& path) {
  return const_cast<Target*>(state_.FindTarget(path));
}

Result<void> LockedVolume::MakeOwnDirectory() {
  CSI_CHECK(lock_ != nullptr);
  if (has_own_directory_) return {};
  CSI_TRY(Recording(root_->MakeUnsyncedDirectory(Own(""))));
  unsynced_.push_back(Own("").Parent());
  has_own_directory_ = true;
  return {};
}

Result<void> LockedVolume::Write(const AbsolutePath& file, std::string_view content, mode_t mode) {
  CSI_TRY(CheckSize(file, content));
  CSI_TRY(MakeOwnDirectory());
  // The temporary file is in our own directory, so a crash leaves nothing in kubelet's.
  CSI_TRY(Recording(
      WriteAtomically(disk(), file, Own(volume_files::kTemporary), content, mode, unsynced_)));
  unsynced_.clear();
  return {};
}

Result<void> LockedVolume::Save(const AbsolutePath& file, std::string_view content) {
  CSI_TRY(Write(file, content));
  return Recording(Sync());
}

Result<void> LockedVolume::Sync() {
  has_synced_ = false;
  CSI_TRY(SyncIfPresent(disk(), unsynced_));
  unsynced_.clear();
  CSI_TRY(SyncIfPresent(disk(), {Own("")}));
  has_synced_ = true;
  return {};
}

// Before a stage it shares the directory's sync with the record that follows it.
Result<void> LockedVolume::SaveRequest(const AbsolutePath& file, std::string_view content) {
  has_synced_ = false;
  return state_.staging.Exists() ? Save(file, content) : Write(file, content);
}

Result<void> LockedVolume::WritePhase(const AbsolutePath& link, Phase phase) {
  CSI_CHECK(lock_ != nullptr);
  if (phase == Phase::kUndone) return {};
  CSI_TRY(disk().Unlink(link));
  const std::string text = volume_files::EncodePhase(phase, root_->boot_id());
  return text.empty() ? Result<void>() : Recording(disk().MakeLink(link, text));
}

Result<void> LockedVolume::SaveRecord(const VolumeRecord& record) {
  const AbsolutePath file = Own(volume_files::kRecord);
  if (!state_.staging.Exists() && state_.targets.empty()) {
    // It means nothing until the next record appears, so it can be written in place until then.
    const std::string content = EncodeRecord(record);
    CSI_TRY(CheckSize(file, content));
    CSI_TRY(MakeOwnDirectory());
    state_.own = {};
    has_synced_ = false;
    CSI_TRY(Recording(disk().Write(file, content, 0600)));
    unsynced_.push_back(file);
  } else if (state_.own.record != record || !state_.own.damage.empty()) {
    const auto saved = SaveRequest(file, EncodeRecord(record));
    std::ignore = NameFootprints(saved ? std::vector<Footprint>() : record.footprints);
    CSI_TRY(saved);
  }
  state_.own = {.record = record};
  return {};
}

// Once our mount is gone nobody could learn its device again, and a full disk still takes a name.
Result<void> LockedVolume::NameFootprints(const std::vector<Footprint>& footprints) {
  std::set<AbsolutePath> links;
  for (const Footprint& footprint : footprints)
    links.insert(Own(EncodeFootprint(footprint), volume_files::kDeviceSuffix));
  for (const AbsolutePath& link : links)
    std::ignore = disk().MakeHardLink(Own(volume_files::kRecord), link);
  const auto names = CSI_TRY(disk().List(Own("")));
  for (const std::string& name : names) {
    if (name.ends_with(volume_files::kDeviceSuffix) && !links.contains(Own(name)))
      CSI_TRY(disk().Unlink(Own(name)));
  }
  return {};
}

void LockedVolume::SaveRecordIfPossible(const VolumeRecord& record) {
  if (!SaveRecord(record)) state_.own.record = record;
}

Result<void> LockedVolume::SaveCreation(const CreationRecord& record) {
  CSI_TRY(Save(Own(volume_files::kCreation), EncodeRecord(record)));
  state_.creation = {.record = record};
  return {};
}

Result<void> LockedVolume::SavePendingSize(std::optional<std::int64_t> bytes) {
  if (state_.pending_size == bytes) return {};
  CSI_TRY(disk().Unlink(Own(volume_files::kPendingSize)));
  state_.pending_size = bytes;
  if (!bytes) return {};
  CSI_TRY(MakeOwnDirectory());
  CSI_TRY(Recording(disk().MakeLink(Own(volume_files::kPendingSize), std::to_string(*bytes))));
  return Sync();
}

Result<void> LockedVolume::ForgetCreation() {
  CSI_TRY(SavePendingSize(std::nullopt));
  CSI_TRY(disk().Unlink(Own(volume_files::kCreation)));
  state_.creation = {};
  return Sync();
}

Result<void> LockedVolume::SaveAttachment(const AttachmentRecord& record) {
  CSI_TRY(WritePhase(Own(volume_files::kAttachPhase), Phase::kUncertain));
  if (state_.attachment.Exists()) state_.attach = Phase::kUncertain;
  // Even an equal record is synced: the process that wrote it may have died before it could.
  CSI_TRY(state_.attachment.record == record
              ? Recording(Sync())
              : Save(Own(volume_files::kAttachment), EncodeRecord(record)));
  state_.attachment = {.record = record};
  state_.attach = Phase::kUncertain;
  return {};
}

Result<void> LockedVolume::NotePublishContext(StringMap context) {
  AttachmentRecord record = state_.attachment.record.value();
  record.publish_context = std::move(context);
  CSI_TRY(Write(Own(volume_files::kAttachment), EncodeRecord(record)));
  state_.attachment.record = std::move(record);
  return {};
}

Result<void> LockedVolume::SetAttachPhase(Phase phase) {
  state_.attach = PhaseWhileWriting(phase);
  CSI_TRY(WritePhase(Own(volume_files::kAttachPhase), phase));
  state_.attach = phase;
  return {};
}

Result<void> LockedVolume::RemoveAttachment() {
  CSI_TRY(SetAttachPhase(Phase::kUncertain));
  CSI_TRY(disk().Unlink(Own(volume_files::kAttachment)));
  state_.attachment = {};
  state_.attach = Phase::kAbsent;
  return Sync();
}

Result<void> LockedVolume::SaveStaging(const VolumeId& volume) {
  const AbsolutePath file = RecordBeside(state_.staging_path);
  CSI_TRY(WritePhase(Own(volume_files::kStagePhase), Phase::kUncertain));
  if (state_.staging.Exists()) state_.stage = Phase::kUncertain;
  // A kubelet that undid an earlier stage knew nothing of its identity.
  if (!state_.staging.Exists()) CSI_TRY(disk().Unlink(Own(volume_files::kStageIdentity)));
  CSI_TRY(Recording(root_->MakeUnsyncedDirectory(file.Parent())));
  if (state_.staging.record == volume) {
    // Kubelet, or a process that died, may have written it and not synced it.
    CSI_TRY(Recording(disk().SyncAll({file, file.Parent(), file.Parent().Parent()})));
  } else {
    // It needs its directory, and must not outlast the records that came before it.
    unsynced_.push_back(file.Parent().Parent());
    if (!has_synced_) unsynced_.push_back(Own(""));
    CSI_TRY(Write(file, EncodeStagingRecord(volume), 0644));
    has_synced_ = true;
    CSI_TRY(Recording(disk().Sync(file.Parent())));
  }
  state_.staging = {.record = volume};
  state_.stage = Phase::kUncertain;
  return Recording(disk().MakeDirectory(state_.staging_path, 0750));
}

Result<void> LockedVolume::SetStagePhase(Phase phase) {
  state_.stage = PhaseWhileWriting(phase);
  CSI_TRY(WritePhase(Own(volume_files::kStagePhase), phase));
  state_.stage = phase;
  return {};
}

Result<bool> LockedVolume::RemoveStaging() {
  const AbsolutePath file = RecordBeside(state_.staging_path);
  CSI_TRY(WritePhase(Own(volume_files::kStagePhase), Phase::kUncertain));
  const auto emptied = disk().RemoveEmptyDirectory(state_.staging_path);
  const int problem = emptied ? 0 : emptied.error().os_error;
  if (!emptied && problem != ENOTEMPTY && problem != ENOTDIR) return emptied.error();

  NoteIdentity(state_.staging_path, std::nullopt);
  CSI_TRY(disk().Unlink(TemporaryBeside(file)));
  CSI_TRY(disk().Unlink(file));
  CSI_TRY(SyncIfPresent(disk(), {file.Parent()}));
  state_.staging = {};
  state_.stage = Phase::kAbsent;
  return std::ranges::all_of(DirectoriesOfStage(root_->layout(), state_.staging_path),
                             [&](const AbsolutePath& directory) {
                               return static_cast<bool>(disk().RemoveEmptyDirectory(directory));
                             });
}

Result<std::unique_ptr<FileLock>> LockedVolume::ClaimTarget(const AbsolutePath& path,
                                                            const Call& call) {
  auto path_lock = CSI_TRY(LockTargetPath(*root_, path, call));
  CSI_TRY(CheckPathIsFree(*root_, path, state_.key));
  // A live record with no claim could never be unmounted, so no power cut may bring one back.
  if (const auto earlier = CSI_TRY(ReadTargetLink(*root_, path))) {
    CSI_TRY(SyncIfPresent(disk(), {root_->layout().VolumeDirectory(*earlier)}));
  }
  CSI_TRY(Recording(WriteClaim(path)));
  return path_lock;
}

Result<void> LockedVolume::WriteClaim(const AbsolutePath& path) {
  CSI_TRY(WriteUnsyncedClaim(*root_, path, state_.key));
  const AbsolutePath directory = root_->layout().TargetLink(path).Parent();
  unsynced_.insert(unsynced_.end(), {directory, directory.Parent()});
  return {};
}

Result<void> LockedVolume::SaveTarget(const FileLock& /*claim*/, const TargetRecord& record) {
  const std::string hash = Sha256Hex(record.path.str());
  CSI_TRY(MakeOwnDirectory());
  CSI_TRY(disk().Unlink(Own(hash, volume_files::kIdentitySuffix)));
  CSI_TRY(WritePhase(Own(hash, volume_files::kPhaseSuffix), Phase::kUnsent));
  CSI_TRY(SaveRequest(Own(hash, volume_files::kTargetSuffix), EncodeRecord(record)));
  std::erase_if(state_.targets, [&](const Target& target) { return target.path_hash == hash; });
  state_.targets.push_back({{.record = record}, hash, Phase::kUnsent});
  CSI_TRY(disk().Unlink(Own(hash, volume_files::kReleasedSuffix)));
  // Of two nested paths that are claimed at once, each now sees the other.
  return CheckNotNested(*root_, record.path);
}

Result<void> LockedVolume::UpdateTarget(const AbsolutePath& path,
                                        const std::function<void(TargetRecord&)>& change) {
  Target& target = *FindTarget(path);
  TargetRecord record = target.record.value();
  change(record);
  if (target.pod || record == target.record) return {};
  CSI_TRY(Save(Own(target.path_hash, volume_files::kTargetSuffix), EncodeRecord(record)));
  target.record = std::move(record);
  return {};
}

void LockedVolume::NoteIdentity(const AbsolutePath& path,
                                const std::optional<MountIdentity>& identity) {
  CSI_CHECK(lock_ != nullptr);
  Target* target = path == state_.staging_path ? nullptr : FindTarget(path);
  auto& known = target == nullptr ? state_.staging_identity : target->identity;
  if (std::exchange(known, identity) == identity) return;
  const AbsolutePath link = target == nullptr
                                ? Own(volume_files::kStageIdentity)
                                : Own(target->path_hash, volume_files::kIdentitySuffix);
  std::ignore = disk().Unlink(link);
  if (identity) std::ignore = disk().MakeLink(link, EncodeIdentity(*identity));
}

Result<void> LockedVolume::SetTargetPhase(const AbsolutePath& path, Phase phase) {
  Target& target = *FindTarget(path);
  target.phase = PhaseWhileWriting(phase);
  // A kubelet's record has no phase, and so is always uncertain.
  if (!target.pod) CSI_TRY(WritePhase(Own(target.path_hash, volume_files::kPhaseSuffix), phase));
  target.phase = phase;
  return {};
}

Result<void> LockedVolume::ReleaseTarget(const AbsolutePath& path) {
  Target* target = FindTarget(path);
  if (target == nullptr || target->released) return {};
  if (target->pod) return ReleasePodTarget(*target);
  CSI_TRY(disk().Rename(Own(target->path_hash, volume_files::kTargetSuffix),
                        Own(target->path_hash, volume_files::kReleasedSuffix)));
  target->released = true;
  return Sync();
}

Result<void> LockedVolume::RemoveTargetFiles(std::string path_hash) {
  CSI_TRY(disk().Unlink(Own(path_hash, volume_files::kIdentitySuffix)));
  CSI_TRY(disk().Unlink(Own(path_hash, volume_files::kPhaseSuffix)));
  CSI_TRY(disk().Unlink(Own(path_hash, volume_files::kReleasedSuffix)));
  std::erase_if(state_.targets, [hash = std::move(path_hash)](const Target& target) {
    return target.path_hash == hash;
  });
  return {};
}

Result<void> LockedVolume::RemoveTarget(const AbsolutePath& path, const Call& call) {
  if (const Target* target = FindTarget(path); target != nullptr && target->pod) {
    CSI_TRY(RemoveTargetFiles(target->path_hash));
    return RemoveTargetLink(*root_, path, state_.key);
  }
  const auto path_lock = CSI_TRY(LockTargetPath(*root_, path, call));
  if (!has_synced_) CSI_TRY(Sync());  // The release must outlast the claim.
  CSI_TRY(RemoveTargetFiles(Sha256Hex(path.str())));
  // The claim goes last, since it is how a repeated unmount finds this directory.
  if (!state_.HasRecords()) CSI_TRY(Tidy(call));
  return RemoveTargetLink(*root_, path, state_.key);
}

// A released record lets a repeated unmount finish. That of a republished target also lets the
// last unmount of the volume send its unpublish again.
bool LockedVolume::NeedsReleased(const Target& target) const {
  if (target.record && target.record->republished == true && state_.staging.Exists()) return true;
  const auto& attachment = state_.attachment;
  return state_.Users().empty() &&
         ((state_.staging.Exists() && !state_.StageIsPinned()) || !attachment.damage.empty() ||
          (attachment.record && !attachment.record->ownership.pinned));
}

Result<void> LockedVolume::Tidy(const Call& call) {
  // Whoever released a target may have died short of syncing that, and our caller says it is done.
  if (!has_synced_ && std::ranges::any_of(state_.targets, &Target::released)) CSI_TRY(Sync());
  std::vector<Target> finished;
  for (const Target& target : state_.targets) {
    if (target.released && !NeedsReleased(target)) finished.push_back(target);
  }
  for (const Target& target : finished) {
    CSI_TRY(target.record ? RemoveTarget(target.record->path, call)
                          : RemoveTargetFiles(target.path_hash));
  }
  if (state_.staging.Exists() || !state_.targets.empty()) return {};

  state_.own = {};
  const auto names = CSI_TRY(disk().List(Own("")));
  for (const std::string& name : names) {
    const bool is_in_use = name == volume_files::kAttachPhase && state_.attachment.Exists();
    if (name == volume_files::kRecord || name == volume_files::kTemporary ||
        name.ends_with(volume_files::kIdentitySuffix) ||
        name.ends_with(volume_files::kDeviceSuffix) ||
        (name.ends_with(volume_files::kPhaseSuffix) && !is_in_use)) {
      CSI_TRY(disk().Unlink(Own(name)));
    }
  }
  has_own_directory_ = false;
  // Even an rmdir that finds nothing queues for the directory that all of a driver's volumes share.
  if (!names.empty() || CSI_TRY(disk().KindOf(Own(""))) != FileKind::kMissing) {
    std::ignore = disk().RemoveEmptyDirectory(Own(""));
  }
  return {};
}

}  // namespace csi_shim
