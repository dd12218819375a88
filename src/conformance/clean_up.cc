#include "conformance/clean_up.h"

#include <tuple>

#include "conformance/steps.h"
#include "os/mount_operations.h"

namespace csi_shim::conformance {
namespace {

void UndoAll(Trial& trial, Rpc step, std::vector<std::string>& leftovers) {
  for (Subject& subject : trial.footprint().Outstanding(step)) {
    if (step == Rpc::kCreate && subject.id().empty() && !Do(trial, Rpc::kCreate, subject)) {
      leftovers.push_back(fmt::format("a volume named {} may exist", subject.name));
      continue;
    }
    // Many a driver unmounts once and then deletes the target with all that it still shows.
    if (step == Rpc::kPublish) std::ignore = UnmountAll(trial.session().mounts, subject.target, 1);
    Reply reply = trial.Send(OppositeOf(step), subject);
    // A driver that cannot unmount may still be able to forget what we have unmounted.
    if (!reply.ok() && step >= Rpc::kStage &&
        UnmountAll(trial.session().mounts,
                   step == Rpc::kStage ? subject.staging.value() : subject.target)) {
      reply = trial.Send(OppositeOf(step), subject);
    }
    if (!reply.ok() && reply.code != grpc::NOT_FOUND) {
      leftovers.push_back(
          fmt::format("{}: {}", DescribeCall(OppositeOf(step), subject), DescribeReply(reply)));
    }
  }
}

Result<void> UndoMounts(Trial& trial, std::vector<std::string>& leftovers) {
  const MountTable& mounts = trial.session().mounts;
  UndoAll(trial, Rpc::kPublish, leftovers);
  for (const AbsolutePath& target : trial.footprint().targets()) {
    CSI_TRY(UnmountAll(mounts, target));
  }
  UndoAll(trial, Rpc::kStage, leftovers);
  return UnmountAll(mounts, trial.directory());
}

}  // namespace

Result<void> UnmountAll(const MountTable& mounts, const AbsolutePath& path,
                        std::size_t layers_to_keep) {
  while (true) {
    const MountList found = CSI_TRY(mounts.AtOrUnder(path));
    if (found.size() <= layers_to_keep) return {};
    CSI_TRY(UnmountTop(found.back().mount_point));
  }
}

std::vector<std::string> CleanUp(Trial& trial) {
  trial.BeginCleanUp();
  std::vector<std::string> leftovers;
  if (const auto unmounted = UndoMounts(trial, leftovers); !unmounted) {
    leftovers.push_back(unmounted.error().message);
    for (const Rpc step : {Rpc::kAttach, Rpc::kCreate}) {
      for (const Subject& subject : trial.footprint().Outstanding(step)) {
        leftovers.push_back(fmt::format("{}: not sent, since something is still mounted",
                                        DescribeCall(OppositeOf(step), subject)));
      }
    }
    return leftovers;
  }
  UndoAll(trial, Rpc::kAttach, leftovers);
  UndoAll(trial, Rpc::kCreate, leftovers);
  trial.footprint().RemoveOwnFiles();
  return leftovers;
}

}  // namespace csi_shim::conformance
