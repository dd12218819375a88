// create, delete and expand.
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/documents.h"
#include "cli/invocation.h"
#include "cli/options.h"
#include "mounter/inventory.h"
#include "store/volume_names.h"

namespace csi_shim::cli {
namespace {

constexpr Option kNewName = {"NAME", "", "A name of your choice; repeating it creates nothing new",
                             kRequired};
constexpr Option kFirstSize = {"--size", "SIZE", "At least this large, such as 1Gi"};
constexpr Option kTopology = {"--topology", "K=V",
                              "Where it must be accessible (repeats) [this node]", kRepeated};
constexpr Option kNewSize = {"--size", "SIZE", "At least this large, such as 2Gi", kRequired};
constexpr Option kDespiteOtherNodes = {
    kForce.name, "", "Delete it although the driver says that another node has it"};

// What cannot be undone takes no guess: a handle does not win over another volume's name.
Result<void> CheckUnambiguous(Invocation& invocation, const std::string& text) {
  CSI_TRY(CheckHandle(text));
  const auto& parts = invocation.engine().parts();
  auto found = CSI_TRY(VolumesCalled(parts, text, std::nullopt, /*handle_wins=*/false));
  if (found.size() > 1) {
    found = CSI_TRY(VolumesCalled(parts, text, CSI_TRY(invocation.NamedDriver()), false));
  }
  if (found.size() <= 1) return {};
  std::vector<std::string> names;
  names.reserve(found.size());
  for (const VolumeId& volume : found) names.push_back(ShellQuoted(UniqueName(volume)));
  return Usage("{} is ambiguous: several volumes have that handle or name", Quoted(text))
      .WithHint("say which, as " + Join(names, " or "));
}

Result<std::optional<VolumeId>> FindVolumeToDelete(Invocation& invocation,
                                                   const std::string& text) {
  CSI_TRY(CheckUnambiguous(invocation, text));
  // A named driver is asked even with no record, since the volume may have been made elsewhere.
  auto volume = invocation.endpoints() == Endpoints() ? CSI_TRY(invocation.FindVolumeToUndo(text))
                                                      : CSI_TRY(invocation.FindVolume(text));
  if (!volume || ParseUniqueName(text)) return volume;
  StateRoot& root = invocation.engine().root();
  if (volume->handle != text) {
    if (!invocation.arguments().Has(kDryRun)) CSI_TRY(RetireName(root, volume->driver, text));
    return volume;
  }
  const auto known =
      CSI_TRY(VolumesCalled(invocation.engine().parts(), text, volume->driver, true));
  return known.empty() && CSI_TRY(IsRetiredName(root, volume->driver, text)) ? std::nullopt
                                                                             : volume;
}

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
  const auto volume = CSI_TRY(FindVolumeToDelete(invocation, handle));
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
  CSI_TRY(CheckUnambiguous(invocation, arguments.Get(kVolume)));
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
          Options{kVolume, kDespiteOtherNodes, kDryRun} + ControllerOptions(),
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
