#pragma once

#include "mounter/driver_session.h"
#include "planner/planner.h"
#include "store/locked_volume.h"

namespace csi_shim {

// What a forward goal asks for besides.
struct Request {
  std::optional<VolumeId> volume;  // Unset, the records name it.
  VolumeOptions options;
  TargetOptions target_options;
};

// The loop that takes one locked volume to a goal: Observe, NextStep, Take. For one thread.
class Job {
 public:
  // The first three outlive it.
  Job(const MounterParts& parts, const Operation& operation, LockedVolume& records,
      Request request);

  // Runs until the goal is reached or the planner gives up. A dry run only lists the steps.
  Result<void> Run(const Goal& goal);
  // The same for a command, which undoes the steps that it took if it fails for good.
  Result<void> RunOrUndo(const Goal& goal);
  // Removes the records that are no longer needed, whatever `result` is.
  Result<Outcome> Finish(const Result<void>& result);

  const MounterParts& parts() const { return parts_; }
  const Call& call() const { return operation_.call; }
  const Operation& operation() const { return operation_; }
  const Request& request() const { return request_; }
  const Goal& goal() const { return goal_; }
  LockedVolume& records() { return records_; }
  const VolumeState& state() const { return records_.state(); }
  DriverSession& driver() { return driver_; }
  const std::optional<VolumeId>& volume() const { return outcome_.volume; }

  // Whether the last Run got as far as changing a record.
  bool has_begun() const { return attempt_.has_started_over || !attempt_.taken.empty(); }
  const Attempt& attempt() const { return attempt_; }
  void Note(std::string note) { outcome_.notes.push_back(std::move(note)); }
  // For the step that is being taken to fill in.
  CallFacts& seen() { return seen_; }
  // Held from counting the driver's attachments until one more is recorded, so that two volumes
  // cannot both take the last place.
  void UnlockAttachments() { attachments_lock_.reset(); }

  // Of the goal's target. A command that repeats a mount and leaves it out keeps that target's.
  std::optional<std::string> PublishSecretsPath() const;

 private:
  Result<Facts> ObserveAgain() const;
  // Puts the answer into `facts`.
  Result<void> Ask(const Decision& question, Facts& facts);
  Result<NodeFacts> AskNode();
  Result<void> Probe(Facts& facts);
  Result<void> CompareViews(const Facts& facts);
  Result<void> SearchNamespaces(const AbsolutePath& path) const;
  bool KubeletNeedsRecord(const AbsolutePath& path) const;
  // The steps that would follow if each succeeded.
  Result<std::vector<Decision>> Forecast(Facts facts);
  Result<void> ReadSecretsAhead(const Facts& facts);
  Result<void> TakeAndRemember(const Decision& decision);
  void List(const Decision& decision);
  Result<void> RemoveFinishedRecords();

  const MounterParts& parts_;
  const Operation& operation_;
  LockedVolume& records_;
  Request request_;
  Outcome outcome_;
  DriverSession driver_;
  Goal goal_;
  Suspicions suspicions_;
  Attempt attempt_;
  CallFacts seen_;
  std::unique_ptr<FileLock> attachments_lock_;
};

}  // namespace csi_shim
