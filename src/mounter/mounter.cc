#include "mounter/mounter.h"

#include "model/options.h"
#include "mounter/admission.h"
#include "mounter/job.h"
#include "mounter/sealing.h"
#include "store/kubelet_tree.h"
#include "store/staging_record.h"
#include "store/target_links.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

using GoalKind = Goal::Kind;

Result<LockedVolume> OpenRecords(const MounterParts& parts, const Operation& operation,
                                 const VolumeKey& key,
                                 const std::optional<AbsolutePath>& staging_path = std::nullopt) {
  return operation.dry_run ? LockedVolume::Peek(parts.root, key, staging_path)
                           : LockedVolume::Open(parts.root, key, operation.call, staging_path);
}

// A later mount must not go back to a server that the volume has left.
Result<void> RememberNewContext(Job& job) {
  auto creation = job.state().creation.body;
  const auto& asked = job.request().options.context;
  if (!job.has_begun() || !creation || !creation->settings.options.context || !asked) return {};
  StringMap& context = *creation->settings.options.context;
  bool has_changed = false;
  for (auto& [key, value] : context) {
    if (asked->contains(key)) has_changed |= std::exchange(value, asked->at(key)) != asked->at(key);
  }
  const Result<void> saved = has_changed ? job.records().SaveCreation(*creation) : Result<void>();
  return saved ? saved : saved.error().As(ErrorCode::kRetry);
}

Result<void> RunOrUndo(Job& job, const Goal& goal) {
  CSI_TRY(job.RunOrUndo(goal));
  return RememberNewContext(job);
}

Result<void> StageByName(Job& job, const std::string& owner) {
  Result<void> result = RunOrUndo(job, {.kind = GoalKind::kStage, .owner = owner});
  if (result || result.error().code != ErrorCode::kFailed || job.state().attachment.Exists() ||
      job.request().options.publish_context || !job.has_begun()) {
    return result;
  }
  if (const auto attacher = job.driver().FindAttacher(); !attacher || *attacher == nullptr) {
    return result;
  }
  return result.error().WithHint("this driver attaches its volumes, so it may need that first",
                                 {.operation = "attach", .volume = job.volume()});
}

// A teardown that has nothing to undo takes no lock, so that it creates nothing either.
Result<bool> HasNoTrace(const StateRoot& root, const VolumeKey& key) {
  if (CSI_TRY(root.disk().KindOf(root.layout().Own())) != FileKind::kMissing) return false;
  const VolumeState state = CSI_TRY(ReadVolume(root, key));
  return !state.HasRecords() &&
         CSI_TRY(root.disk().KindOf(state.staging_path.Parent())) == FileKind::kMissing;
}

Result<Outcome> UndoTarget(const MounterParts& parts, const Goal& goal,
                           const Operation& operation) {
  while (const auto key = CSI_TRY(VolumeOfTarget(parts.root, goal.target))) {
    LockedVolume records = CSI_TRY(OpenRecords(parts, operation, *key));
    // While we waited, the path may have been given back and taken by another volume.
    if (CSI_TRY(VolumeOfTarget(parts.root, goal.target)) != key) continue;
    Job job(parts, operation, records, {});
    auto outcome = job.Finish(job.Run(goal));
    if (outcome || !job.volume()) return outcome;
    return outcome.error().While("volume " + DisplayName(*job.volume()));
  }
  CSI_TRY(parts.root.CheckFormat());
  if (CSI_TRY(parts.mounts.Find(goal.target))) {
    return Refused("something is mounted there that we have no record of, so it is left alone")
        .WithHint("check the path and the root, and which targets it has", {.operation = "list"});
  }
  // A crash may have come between a target's link and the directory that holds it.
  if (!operation.dry_run) RemoveEmptyLinkDirectory(parts.root, goal.target);
  return Outcome();
}

Result<Outcome> UndoStagingPath(const MounterParts& parts, const AbsolutePath& staging,
                                const VolumeKey& place, const Operation& operation) {
  if (CSI_TRY(HasNoTrace(parts.root, place))) return Outcome{.staging_path = staging};
  while (true) {
    // The record says whose lock to take, and only under that lock can the record be trusted.
    const auto named = ReadStagingRecord(parts.root.disk(), RecordBeside(staging)).body;
    const VolumeKey key = named ? CSI_TRY(VolumeKey::Of(*named)) : place;
    LockedVolume records = CSI_TRY(OpenRecords(parts, operation, key, staging));
    if (records.state().vol_data.body != named) continue;
    if (key != place && !CSI_TRY(ReadVolume(parts.root, place, staging)).Users().empty()) {
      return Refused("its record names {}, but the directory is another volume's, which is in use",
                     DisplayName(named.value()))
          .WithHint("correct the record");
    }
    Job job(parts, operation, records, {named});
    return job.Finish(job.Run({.kind = GoalKind::kUnstage, .force = operation.force}));
  }
}

Result<Outcome> Naming(std::string_view action, std::string_view object, Result<Outcome> outcome) {
  if (outcome) return outcome;
  return outcome.error().While(fmt::format("{} {}", action, object));
}

Result<void> MountOrPublish(Job& job, GoalKind kind, MountRequest request,
                            const std::string& owner) {
  TargetOptions& options = request.target_options;
  const bool is_asked_by_name = options.seal == true;
  const Target* known = job.state().FindUser(request.target);
  if (!options.seal && known != nullptr && known->body) options.seal = known->body->options.seal;
  const bool seals = WantsSeal(job.parts().root.layout(), request);
  if (is_asked_by_name && !seals) {
    job.Note("the target is not sealed, since a kubelet may have to remove it");
  }
  return RunOrUndo(job, {.kind = kind,
                         .target = request.target,
                         .owner = owner,
                         .read_only = options.read_only,
                         .seal = seals,
                         .verify = options.verify});
}

}  // namespace

Result<Outcome> Mounter::RunLocked(std::string_view action, const Request& request,
                                   const Operation& operation,
                                   const std::function<Result<void>(Job&)>& work) const {
  CSI_TRY(CheckOptions(request.options));
  const VolumeKey key = CSI_TRY(VolumeKey::Of(request.volume.value()));
  return Naming(action, DisplayName(*request.volume), [&]() -> Result<Outcome> {
    LockedVolume records = CSI_TRY(OpenRecords(parts_, operation, key));
    Job job(parts_, operation, records, request);
    return job.Finish(work(job));
  }());
}

Result<Outcome> Mounter::Mount(const MountRequest& request, const Operation& operation) const {
  CSI_TRY(CheckRequest(parts_.root.layout(), request));
  return RunLocked(
      "mounting", {request.volume, request.options, request.target_options}, operation,
      [&](Job& job) { return MountOrPublish(job, GoalKind::kMount, request, operation.owner); });
}

Result<Outcome> Mounter::Publish(const MountRequest& request, const Operation& operation) const {
  CSI_TRY(CheckRequest(parts_.root.layout(), request));
  return RunLocked(
      "publishing", {request.volume, request.options, request.target_options}, operation,
      [&](Job& job) { return MountOrPublish(job, GoalKind::kPublish, request, operation.owner); });
}

Result<Outcome> Mounter::Stage(const VolumeId& volume, const VolumeOptions& options,
                               const Operation& operation) const {
  return RunLocked("staging", {volume, options}, operation,
                   [&](Job& job) { return StageByName(job, operation.owner); });
}

Result<Outcome> Mounter::Attach(const VolumeId& volume, const VolumeOptions& options,
                                bool read_only, const Operation& operation) const {
  return RunLocked("attaching", {volume, options}, operation, [&](Job& job) {
    return RunOrUndo(job, {.kind = GoalKind::kAttach, .read_only = read_only});
  });
}

Result<Outcome> Mounter::Unmount(const AbsolutePath& target, const Operation& operation) const {
  const Goal goal = {.kind = GoalKind::kUnmount,
                     .target = target,
                     .owner = operation.owner,
                     .force = operation.force};
  return Naming("unmounting", target.str(), UndoTarget(parts_, goal, operation));
}

Result<Outcome> Mounter::Unpublish(const AbsolutePath& target, const Operation& operation) const {
  const Goal goal = {.kind = GoalKind::kUnpublish,
                     .target = target,
                     .owner = operation.owner,
                     .force = operation.force};
  return Naming("unpublishing", target.str(), UndoTarget(parts_, goal, operation));
}

Result<Outcome> Mounter::UnstagePath(const AbsolutePath& staging_path,
                                     const Operation& operation) const {
  const Layout& layout = parts_.root.layout();
  const auto place = layout.KeyOfStagingPath(staging_path);
  if (!place) {
    return Usage("{} is not a staging path of the root {}", staging_path, layout.root())
        .WithHint(fmt::format("one looks like {}/<driver>/<hash>/{}; or name another root",
                              layout.CsiStaging(), kStagingName),
                  {.option = "root"});
  }
  return Naming("unstaging", staging_path.str(),
                UndoStagingPath(parts_, staging_path, *place, operation));
}

Result<Outcome> Mounter::Unstage(const VolumeId& volume, const Operation& operation) const {
  const VolumeKey key = CSI_TRY(VolumeKey::Of(volume));
  if (CSI_TRY(HasNoTrace(parts_.root, key))) return Outcome{.volume = volume};
  Outcome outcome = CSI_TRY(RunLocked("unstaging", {volume}, operation, [&](Job& job) {
    return job.Run({.kind = GoalKind::kUnstage, .force = operation.force});
  }));
  // Kubelet's older layout can hold further stages of the same volume.
  const bool has_more = !operation.dry_run && !outcome.steps.empty() &&
                        CSI_TRY(ReadVolume(parts_.root, key)).place.pv_name;
  return has_more ? Unstage(volume, operation) : outcome;
}

Result<Outcome> Mounter::Detach(const VolumeId& volume, const Operation& operation) const {
  const VolumeKey key = CSI_TRY(VolumeKey::Of(volume));
  if (CSI_TRY(HasNoTrace(parts_.root, key))) return Outcome{.volume = volume};
  return RunLocked("detaching", {volume}, operation, [&](Job& job) {
    return job.Run({.kind = GoalKind::kDetach, .force = operation.force});
  });
}

}  // namespace csi_shim
