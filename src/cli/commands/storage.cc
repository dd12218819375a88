// create, protect, delete and expand.
#include "base/text.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/documents.h"
#include "cli/invocation.h"
#include "cli/options.h"
#include "mounter/inventory.h"
#include "mounter/snapshots.h"
#include "store/copy_records.h"
#include "store/volume_names.h"
#include "store/volume_reader.h"

namespace csi_shim::cli {
namespace {

constexpr Option kProtect = {"--protect", "", "Have delete, and an engine's removal, refuse"};
constexpr Option kOff = {"--off", "", "Take the protection away"};
constexpr Option kNewSize = {
    "--size", "SIZE", "At least this large, such as 2Gi; or this much larger, such as +200Mi",
    kRequired};
constexpr Option kDespiteAll = {
    kForce.name, "",
    "Delete it although it is protected, or the driver says that another node has it"};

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
  const MounterParts& parts = invocation.engine().parts();
  const bool is_dry_run = invocation.arguments().Has(kDryRun);
  for (const PendingCopy& copy : CSI_TRY(PendingCopies(parts.root).ReadAll())) {
    const VolumeId& named = copy.settings.volume;
    if (named.handle == text &&
        CSI_TRY(invocation.NamedDriver()).value_or(named.driver) == named.driver)
      return VolumeToDelete(parts, named, is_dry_run);
  }
  // A named driver is asked even with no record, since the volume may have been made elsewhere.
  auto volume = invocation.endpoints() == Endpoints() ? CSI_TRY(invocation.FindVolumeToUndo(text))
                                                      : CSI_TRY(invocation.FindVolume(text));
  if (!volume || ParseUniqueName(text)) return volume;
  return VolumeToDelete(parts, {volume->driver, text}, is_dry_run);
}

Result<int> RunCreate(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  const VolumeOptions options = CSI_TRY(ReadVolumeOptions(arguments));
  StorageRequest storage = {.protects = arguments.Has(kProtect)};
  storage.parameters = CSI_TRY(ReadPairs(arguments, kParameter)).value_or(StringMap());
  storage.topology = CSI_TRY(ReadPairs(arguments, kTopology)).value_or(StringMap());
  if (const auto size = arguments.Find(kFirstSize)) storage.bytes = CSI_TRY(ParseSize(*size));
  const Operation operation = CSI_TRY(invocation.BeginChange());
  const std::string name = arguments.Get(kNewName);
  CSI_TRY(CheckHandle(name));
  const SourceNames source = {CSI_TRY(invocation.NamedDriver()), arguments.Find(kFrom),
                              arguments.Find(kFromSnapshot)};
  if (source.volume) CSI_TRY(CheckUnambiguous(invocation, *source.volume));
  auto driver = CSI_TRY(ResolveSource(invocation.engine().parts(), source, storage));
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

Result<int> RunProtect(Invocation& invocation) {
  const Operation operation = CSI_TRY(invocation.BeginChange());
  const std::string text = invocation.arguments().Get(kVolume);
  CSI_TRY(CheckUnambiguous(invocation, text));
  const VolumeId volume = CSI_TRY(invocation.FindVolume(text));
  const bool is_off = invocation.arguments().Has(kOff);
  CSI_TRY(invocation.mounter().Protect(volume, !is_off, operation));
  return invocation.Print(
      OutcomeDocument({volume}, std::nullopt, false),
      fmt::format("{} is {}protected", DisplayName(volume), is_off ? "not " : ""));
}

Result<std::int64_t> SizeAfterGrowth(Invocation& invocation, const VolumeId& volume,
                                     std::int64_t growth) {
  const auto record = ReadCreation(invocation.engine().root(), CSI_TRY(VolumeKey::Of(volume))).body;
  if (record && record->bytes && *record->bytes <= INT64_MAX - growth)
    return *record->bytes + growth;
  return Usage("the size of {} is not known here, so nothing can be added to it",
               DisplayName(volume))
      .WithHint("give the whole new size");
}

Result<int> RunExpand(Invocation& invocation) {
  const Arguments& arguments = invocation.arguments();
  std::int64_t bytes = CSI_TRY(ParseSize(arguments.Get(kNewSize)));
  const VolumeOptions options = CSI_TRY(ReadVolumeOptions(arguments));
  const Operation operation = CSI_TRY(invocation.BeginChange());
  CSI_TRY(CheckUnambiguous(invocation, arguments.Get(kVolume)));
  const VolumeId volume = CSI_TRY(invocation.FindVolume(arguments.Get(kVolume)));
  if (Trim(arguments.Get(kNewSize)).starts_with('+'))
    bytes = CSI_TRY(SizeAfterGrowth(invocation, volume, bytes));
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
          Options{kNewName, kFirstSize, kParameter, kTopology, kFrom, kFromSnapshot, kProtect,
                  kManifest} +
              VolumeUseOptions(),
          {"create data --driver loop --size 1Gi", "create trial --from-snapshot before-upgrade",
           "create db --manifest storageclass.yaml --size 10Gi",
           "create db --endpoint /run/ebs/csi.sock --size 100Gi --parameter type=gp3"},
          RunCreate};
}

Command DeleteCommand() {
  return {"delete",
          kEverydayGroup,
          "Delete a volume, and its data, once it is detached",
          Options{kVolume, kDespiteAll, kDryRun} + ControllerOptions(),
          {"delete data"},
          RunDelete};
}

Command ProtectCommand() {
  return {"protect",
          kEverydayGroup,
          "Have delete refuse a volume, or take that back",
          {kVolume, kOff},
          {"protect data", "protect data --off"},
          RunProtect};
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
