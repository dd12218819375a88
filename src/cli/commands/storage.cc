// create, delete and expand.
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/documents.h"
#include "cli/invocation.h"
#include "cli/options.h"

namespace csi_shim::cli {
namespace {

constexpr Option kNewName = {"NAME", "", "A name of your choice; repeating it creates nothing new",
                             kRequired};
constexpr Option kFirstSize = {"--size", "SIZE", "At least this large, such as 1Gi"};
constexpr Option kTopology = {"--topology", "K=V",
                              "Where it must be accessible (repeats) [this node]", kRepeated};
constexpr Option kNewSize = {"--size", "SIZE", "At least this large, such as 2Gi", kRequired};

Result<int> RunCreate(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const VolumeOptions options = CSI_TRY(ReadVolumeOptions(arguments));
  StorageRequest storage;
  storage.parameters = CSI_TRY(ReadPairs(arguments, kParameter)).value_or(StringMap());
  storage.topology = CSI_TRY(ReadPairs(arguments, kTopology)).value_or(StringMap());
  if (const auto size = arguments.Find(kFirstSize)) storage.bytes = CSI_TRY(ParseSize(*size));
  const Operation operation = CSI_TRY(invocation.BeginChange());
  const std::string name = arguments.Get(kNewName);
  CSI_TRY(CheckHandle(name));
  auto driver = CSI_TRY(invocation.NamedDriver());
  if (!driver) driver = CSI_TRY(invocation.FindVolume(name)).driver;
  const VolumeId named = {*driver, name};
  const NewVolume volume = CSI_TRY(invocation.mounter().Create(named, storage, options, operation));
  if (operation.dry_run) {
    return invocation.Print(OutcomeDocument({named}, std::nullopt, true),
                            "would create " + DisplayName(named));
  }
  return invocation.Print(CreationDocument(named.driver, volume), Printable(volume.handle));
}

Result<int> RunDelete(Invocation& invocation) {
  const std::string handle = invocation.arguments().Get(kVolume);
  const VolumeOptions options = CSI_TRY(ReadVolumeOptions(invocation.arguments()));
  const Operation operation = CSI_TRY(invocation.BeginChange());
  // A named driver is asked even with no record, since the volume may have been made elsewhere.
  std::optional<VolumeId> volume;
  if (invocation.endpoints() == Endpoints()) {
    volume = CSI_TRY(invocation.FindVolumeToUndo(handle));
  } else {
    volume = CSI_TRY(invocation.FindVolume(handle));
  }
  if (!volume) {
    return invocation.PrintOutcome(
        {}, std::nullopt, fmt::format("no record names {}, so nothing was deleted", handle));
  }
  CSI_TRY(invocation.mounter().Delete(*volume, options, operation));
  return invocation.Print(
      OutcomeDocument({volume}, std::nullopt, operation.dry_run),
      (operation.dry_run ? "would delete " : "deleted ") + DisplayName(*volume));
}

Result<int> RunExpand(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const std::int64_t bytes = CSI_TRY(ParseSize(arguments.Get(kNewSize)));
  const VolumeOptions options = CSI_TRY(ReadVolumeOptions(arguments));
  const Operation operation = CSI_TRY(invocation.BeginChange());
  const VolumeId volume = CSI_TRY(invocation.FindVolume(arguments.Get(kVolume)));
  const ExpandOutcome expansion =
      CSI_TRY(invocation.mounter().Expand(volume, bytes, options, operation));
  if (operation.dry_run) {
    return invocation.Print(
        OutcomeDocument({volume}, std::nullopt, true),
        fmt::format("would expand {} to {}", DisplayName(volume), FormatSize(bytes)));
  }
  return invocation.Print(
      ExpansionDocument(volume, expansion),
      fmt::format("expanded {} to {}{}", DisplayName(volume), FormatSize(expansion.bytes),
                  expansion.waits_for_stage ? "; its filesystem grows at the next stage" : ""));
}

}  // namespace

Command CreateCommand() {
  return {"create",
          kEverydayGroup,
          "Create a volume and print its handle",
          Options{kNewName, kFirstSize, kParameter, kTopology} + VolumeUseOptions(),
          {"create data --driver loop --size 1Gi",
           "create db --endpoint /run/ebs/csi.sock --size 100Gi --parameter type=gp3"},
          RunCreate};
}

Command DeleteCommand() {
  return {"delete",
          kEverydayGroup,
          "Delete a volume, and its data, once it is detached",
          Options{kVolume, kDryRun} + ControllerOptions(),
          {"delete data"},
          RunDelete};
}

Command ExpandCommand() {
  return {"expand",
          kEverydayGroup,
          "Grow a volume and its filesystem",
          Options{kVolume, kNewSize, kDryRun} + ControllerOptions(),
          {"expand data --size 2Gi"},
          RunExpand};
}

}  // namespace csi_shim::cli
