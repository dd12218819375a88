// snapshot create, list and delete.
#include <fmt/chrono.h>

#include "base/table.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/invocation.h"
#include "cli/json.h"
#include "cli/options.h"
#include "model/identity.h"
#include "mounter/snapshots.h"

namespace csi_shim::cli {
namespace {

constexpr Option kSnapshotAction = {"ACTION", "", "create, list or delete", kRequired,
                                    "create list delete"};
constexpr Option kVolumeOrSnapshot = {"VOLUME", "",
                                      "The volume's handle or name; for delete, the snapshot's"};
constexpr Option kSnapshotName = {
    "NAME", "", "For create: a name of your choice; repeating it takes nothing new"};
constexpr Option kParameterOfSnapshot = {
    kParameter.name, "K=V", "For the driver, when it takes the snapshot (repeats)", kRepeated};
constexpr Option kDespiteCopies = {kForce.name, "",
                                   "Delete it although a restore of it was never confirmed"};

// RFC 3339, in UTC. Empty if the driver has not said, or has said nonsense.
std::string TimeOf(const SnapshotInfo& snapshot) {
  constexpr std::int64_t kYear10000 = 253'402'300'800;
  return snapshot.created_at <= 0 || snapshot.created_at >= kYear10000
             ? ""
             : fmt::format("{:%FT%TZ}", fmt::gmtime(snapshot.created_at));
}

Json SnapshotJson(const SnapshotInfo& snapshot) {
  return {{"driver", snapshot.driver},
          {"name", snapshot.name},
          {"snapshot", OrNull(snapshot.handle)},
          {"volume", OrNull(snapshot.volume)},
          {"bytes", snapshot.bytes > 0 ? Json(snapshot.bytes) : Json()},
          {"createdAt", OrNull(TimeOf(snapshot))},
          {"ready", snapshot.is_ready}};
}

Result<int> CreateOneSnapshot(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const StringMap parameters =
      CSI_TRY(ReadPairs(arguments, kParameterOfSnapshot)).value_or(StringMap());
  const VolumeOptions options = CSI_TRY(ReadVolumeOptions(arguments));
  const Operation operation = CSI_TRY(invocation.BeginChange());
  const VolumeId volume = CSI_TRY(invocation.FindVolume(arguments.Get(kVolumeOrSnapshot)));
  const SnapshotInfo taken =
      CSI_TRY(TakeSnapshot(invocation.engine().parts(), volume, arguments.Get(kSnapshotName),
                           parameters, options, operation));
  return invocation.Print(Dump(SnapshotJson(taken)),
                          operation.dry_run ? "would take a snapshot of " + DisplayName(volume)
                                            : Printable(taken.handle));
}

Result<int> PrintSnapshots(Invocation& invocation) {
  const auto driver = invocation.arguments().Find(kDriver);
  const auto snapshots = CSI_TRY(ListSnapshots(
      invocation.engine().parts(), driver ? std::optional(FullDriverName(*driver)) : std::nullopt,
      invocation.arguments().Get(kVolumeOrSnapshot)));
  Json list = Json::array();
  std::vector<Row> rows = {{"NAME", "DRIVER", "VOLUME", "SIZE", "STATE", "TAKEN"}};
  for (const SnapshotInfo& one : snapshots) {
    list.push_back(SnapshotJson(one));
    rows.push_back({one.name, one.driver, one.volume, one.bytes > 0 ? FormatSize(one.bytes) : "-",
                    one.is_ready         ? "ready"
                    : one.handle.empty() ? "uncertain"
                                         : "not ready",
                    TimeOf(one)});
  }
  return invocation.Print(Dump({{"snapshots", list}}), snapshots.empty()
                                                           ? "no snapshot is known here"
                                                           : FormatTable(std::move(rows)));
}

Result<int> DeleteOneSnapshot(Invocation& invocation) {
  const std::string text = invocation.arguments().Get(kVolumeOrSnapshot);
  const VolumeOptions options = CSI_TRY(ReadVolumeOptions(invocation.arguments()));
  const Operation operation = CSI_TRY(invocation.BeginChange());
  const auto deleted = CSI_TRY(DeleteSnapshot(
      invocation.engine().parts(), CSI_TRY(invocation.NamedDriver()), text, options, operation));
  if (!deleted)
    return invocation.Print(
        Dump({{"snapshot", nullptr}}),
        fmt::format("no record names the snapshot {}, so nothing was deleted", Printable(text)));
  return invocation.Print(
      Dump(SnapshotJson(*deleted)),
      fmt::format("{} the snapshot {}", operation.dry_run ? "would delete" : "deleted",
                  Printable(deleted->name)));
}

Result<int> RunSnapshot(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const std::string action = arguments.Get(kSnapshotAction);
  const bool has_name = arguments.Has(kSnapshotName);
  if (action == "create" && has_name) return CreateOneSnapshot(invocation);
  if (action == "list" && !has_name) return PrintSnapshots(invocation);
  if (action == "delete" && !has_name && arguments.Has(kVolumeOrSnapshot))
    return DeleteOneSnapshot(invocation);
  return Usage("snapshot takes create VOLUME NAME, list [VOLUME], or delete SNAPSHOT");
}

}  // namespace

Command SnapshotCommand() {
  return {"snapshot",
          kEverydayGroup,
          "Take, list and delete snapshots; create --from-snapshot restores one",
          Options{kSnapshotAction, kVolumeOrSnapshot, kSnapshotName, kParameterOfSnapshot,
                  kDespiteCopies, kDryRun} +
              ControllerOptions(),
          {"snapshot create data before-upgrade", "snapshot list data",
           "snapshot delete before-upgrade"},
          RunSnapshot};
}

}  // namespace csi_shim::cli
