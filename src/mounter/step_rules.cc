// What the steps have in common.
#include "base/text.h"
#include "mounter/steps.h"
#include "store/target_claims.h"

namespace csi_shim {

Result<void> CheckHasNoTargets(const VolumeJob& job) {
  const auto users = job.state().Users();
  if (users.empty()) return {};
  const Target& first = *users.front();
  Error error = Refused("it is in use at {}{}", first.Describe(),
                        users.size() > 1 ? fmt::format(" and {} more", users.size() - 1) : "");
  if (!first.record) return error.WithHint("run umount --force on that target's path");
  if (first.record->owner != kManualOwner) {
    return error.WithHint(fmt::format("owner {} must withdraw it", Quoted(first.record->owner)));
  }
  return error.WithHint("first run: " + UmountCommand(first.record->path));
}

Result<void> CheckNotInUse(const VolumeJob& job) {
  CSI_TRY(CheckHasNoTargets(job));
  const VolumeState& state = job.state();
  if (state.staging.Exists() ||
      !CSI_TRY(job.parts().mounts.AtOrUnder(state.staging_path)).empty()) {
    return Refused("it is in use: staged at {}", state.staging_path)
        .WithHint("first run: " + job.CommandFor("unstage"));
  }
  return {};
}

Result<void> PeelMounts(VolumeJob& job, const AbsolutePath& path,
                        const std::function<Result<void>()>& reverse_call) {
  const MountTable& mounts = job.parts().mounts;
  for (std::size_t before = CSI_TRY(mounts.AtOrUnder(path)).size();;) {
    if (const auto undone = reverse_call(); !undone) return ReverseCallFailed(job, undone.error());
    const MountList left = CSI_TRY(mounts.AtOrUnder(path));
    if (left.empty()) return {};
    if (left.size() >= before) {
      return Retry("the driver answered OK, but {} is still mounted", left.back().mount_point)
          .WithHint("the volume stays in use; see the driver's log, then repeat this");
    }
    before = left.size();
  }
}

Error LeftUncertain(VolumeJob& job, const Error& error, std::string_view undo_command) {
  return job.Redact(error)
      .As(ErrorCode::kRetry)
      .WithHint(
          fmt::format("the driver may have acted, so the record stays, uncertain: repeat this to "
                      "finish, or undo it with: {}",
                      undo_command));
}

Error ReverseCallFailed(VolumeJob& job, const Error& error) {
  return job.Redact(error)
      .As(ErrorCode::kRetry)
      .WithHint(
          "the record stays, uncertain: repeat this, or add --force if the volume is gone for "
          "good");
}

Result<void> CallOrForce(VolumeJob& job, const std::function<Result<void>()>& call,
                         const std::function<Result<void>()>& is_safe_to_drop) {
  Result<void> called = call();
  // Ctrl-C is not the driver's refusal.
  if (called || !job.operation().force || job.call().stop.stop_requested()) return called;
  CSI_TRY(is_safe_to_drop());
  job.outcome().notes.push_back(
      fmt::format("dropped a record that the driver did not confirm: {}", called.error().message));
  return {};
}

}  // namespace csi_shim
