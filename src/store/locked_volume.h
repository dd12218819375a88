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

// A volume's records, read under its lock, and the only way to change them. A teardown only
// overwrites and unlinks, so it works on a full disk. For one thread.
class LockedVolume {
 public:
  static Result<LockedVolume> Open(StateRoot& root, const VolumeKey& key, const Call& call,
                                   const std::optional<AbsolutePath>& staging_path = std::nullopt);
  // For a dry run: takes no lock, and must not be used to change anything.
  static Result<LockedVolume> Peek(StateRoot& root, const VolumeKey& key,
                                   const std::optional<AbsolutePath>& staging_path = std::nullopt);

  static LockedVolume Peek(StateRoot& root, VolumeState state) {
    return {root, nullptr, std::move(state)};
  }

  const VolumeState& state() const { return state_; }

  // These three write a body, if it differs, and keep the progress. They are durable after Sync.
  Result<void> SaveAttachment(const AttachmentBody& body);
  Result<void> SaveStage(const StageBody& body);
  // For a target that is live already.
  Result<void> SaveTarget(const TargetBody& body);
  // Links the path to the volume, saves `stage`, and records the target as unsent.
  Result<void> AddTarget(const TargetBody& body, const StageBody& stage, const Call& call);
  // Makes the records durable, and so those that a process left unsynced when it died.
  Result<void> Sync();

  // Changes the progress of one of state()'s records. What must outlast the boot is durable when it
  // returns. If it fails, state() still has the change, but for a confirmation.
  Result<void> Update(const Record& record, const std::function<void(Progress&)>& change);
  Result<void> SetPhase(const Record& record, Phase phase);
  // Writes those of format 1 anew, so that their teardown will have cells to overwrite.
  void ConvertIfPossible();
  // Gives a stage that a kubelet made a body, so that Update has a file to write.
  void AdoptStage(const VolumeId& volume);

  // Durably writes vol_data.json, and makes the staging directory. Leaves the stage uncertain.
  Result<void> SaveVolData(const VolumeId& volume);

  // Each is durable when it returns.
  Result<void> RemoveAttachment();
  // False if the staging directory stays, because the driver left files in it.
  Result<bool> RemoveVolData();
  Result<void> ReleaseTarget(const AbsolutePath& path);
  Result<void> SaveCreation(const CreationRecord& record);
  Result<void> SavePendingSize(std::optional<std::int64_t> bytes);
  Result<void> ForgetCreation();

  // Removes a released target and its link, or a link whose record a crash has prevented.
  Result<void> RemoveTarget(const AbsolutePath& path, const Call& call);
  // The same for one that no unmount will come back for. Its link goes first, since only its record
  // leads there, and not at all if that is damaged.
  Result<void> RemoveOtherTarget(const std::string& name, const Call& call);
  // Once there is no vol_data.json and no target: the stage's record, and the directory if it is
  // empty.
  Result<void> RemoveUnusedStage();

 private:
  LockedVolume(StateRoot& root, std::unique_ptr<FileLock> lock, VolumeState state);

  Disk& disk() const { return root_->disk(); }
  AbsolutePath Directory() const { return root_->layout().VolumeDirectory(state_.key); }
  AbsolutePath Temporary() const { return Directory() / "tmp"; }
  Target& TargetAt(const AbsolutePath& path);
  // Gives what must be durable before a file appears in it.
  Result<std::vector<AbsolutePath>> MakeDirectory();
  template <typename Body>
  Result<void> Save(RecordOf<Body>& record, const Body& body,
                    const std::vector<AbsolutePath>& sync_first = {});
  Result<void> Write(Record& record, const std::vector<AbsolutePath>& sync_first);
  Result<void> WriteProgress(Record& record, bool syncs);
  Result<void> WritePlain(std::string_view name, const std::string& json);
  Result<void> RemoveOutdated(Record& record);
  Result<void> Remove(Record& record);
  Result<void> RemoveTargetRecord(const std::string& name);
  // Gives what must be durable before the target's record appears.
  Result<std::vector<AbsolutePath>> Link(const AbsolutePath& path);
  Result<void> ReleasePodTarget(Target& target);

  StateRoot* root_;
  std::unique_ptr<FileLock> lock_;
  VolumeState state_;
  bool has_durable_directory_;  // A record appears only after that, so any record vouches for it.
  bool is_synced_ = false;
};

}  // namespace csi_shim
