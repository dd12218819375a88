#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "model/state.h"
#include "store/state_root.h"

namespace csi_shim {

// The volume's lock alone, for work that needs none of its records.
Result<std::unique_ptr<FileLock>> LockVolume(StateRoot& root, const VolumeKey& key,
                                             const Call& call);
// Whether a command or the daemon is at work on it now.
bool IsVolumeLocked(const StateRoot& root, const VolumeKey& key);

// A volume's records, read under its lock, and the only way to change them. What a Save writes is
// durable when it returns. The steps of a teardown only rename and unlink, so they work on a full
// disk. For one thread.
class LockedVolume {
 public:
  static Result<LockedVolume> Open(StateRoot& root, const VolumeKey& key, const Call& call,
                                   const std::optional<AbsolutePath>& staging_path = std::nullopt);
  // For a dry run: takes no lock, and must not be used to change anything.
  static Result<LockedVolume> Peek(StateRoot& root, const VolumeKey& key,
                                   const std::optional<AbsolutePath>& staging_path = std::nullopt);

  const VolumeState& state() const { return state_; }

  // With no stage yet, it becomes durable with the next record, which comes before any call.
  Result<void> SaveRecord(const VolumeRecord& record);
  // For a teardown, which a full disk must not stop: if it cannot be saved, only state() has it.
  void SaveRecordIfPossible(const VolumeRecord& record);
  Result<void> SaveCreation(const CreationRecord& record);
  Result<void> SavePendingSize(std::optional<std::int64_t> bytes);
  Result<void> ForgetCreation();

  // Leaves the attach uncertain.
  Result<void> SaveAttachment(const AttachmentRecord& record);
  // A power cut may bring back the record as it was: the next boot attaches again before it stages.
  Result<void> NotePublishContext(StringMap context);
  Result<void> SetAttachPhase(Phase phase);
  Result<void> RemoveAttachment();

  // Writes vol_data.json and makes the staging directory. Leaves the stage uncertain.
  Result<void> SaveStaging(const VolumeId& volume);
  Result<void> SetStagePhase(Phase phase);
  // False if the staging directory stays, because the driver left files in it.
  Result<bool> RemoveStaging();

  // Gives the path's lock, which keeps the claim ours until SaveTarget has made it live.
  Result<std::unique_ptr<FileLock>> ClaimTarget(const AbsolutePath& path, const Call& call);
  // Records the target as unsent. It becomes durable as the volume's record does.
  Result<void> SaveTarget(const FileLock& claim, const TargetRecord& record);
  // Rewrites the record of a target of ours, if it differs.
  Result<void> UpdateTarget(const AbsolutePath& path,
                            const std::function<void(TargetRecord&)>& change);
  // Only if possible. It is for the staging path too.
  void NoteIdentity(const AbsolutePath& path, const std::optional<MountIdentity>& identity);
  Result<void> SetTargetPhase(const AbsolutePath& path, Phase phase);
  Result<void> ReleaseTarget(const AbsolutePath& path);
  // Removes a released target, or a claim whose record a crash has prevented.
  Result<void> RemoveTarget(const AbsolutePath& path, const Call& call);

  // Makes durable what a process that died may have left unsynced.
  Result<void> Sync();

  // Removes the files that nothing needs any more, and the directory with the last of them.
  Result<void> Tidy(const Call& call);

 private:
  LockedVolume(StateRoot& root, std::unique_ptr<FileLock> lock, VolumeState state);

  Disk& disk() const { return root_->disk(); }
  AbsolutePath Own(std::string_view name, std::string_view suffix = "") const;
  Target* FindTarget(const AbsolutePath& path);

  Result<void> MakeOwnDirectory();
  // Save without the sync of its directory.
  Result<void> Write(const AbsolutePath& file, std::string_view content, mode_t mode = 0600);
  Result<void> Save(const AbsolutePath& file, std::string_view content);
  Result<void> SaveRequest(const AbsolutePath& file, std::string_view content);
  Result<void> NameFootprints(const std::vector<Footprint>& footprints);
  Result<void> WriteClaim(const AbsolutePath& path);
  Result<void> WritePhase(const AbsolutePath& link, Phase phase);
  bool NeedsReleased(const Target& target) const;
  Result<void> RemoveTargetFiles(std::string path_hash);
  Result<void> ReleasePodTarget(Target& target);
  Result<void> RememberReleased(const Target& target);

  StateRoot* root_;
  std::unique_ptr<FileLock> lock_;
  VolumeState state_;
  bool has_own_directory_ = false;
  bool has_synced_ = false;             // The entries of its own directory.
  std::vector<AbsolutePath> unsynced_;  // What must be durable before the next record appears.
};

}  // namespace csi_shim
