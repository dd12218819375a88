#include "simulated/promises.h"

#include <algorithm>

#include "base/encoding.h"
#include "mounter/inventory.h"
#include "store/format_1.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

VolumeKey KeyOfHandle(const std::string& handle) {
  return *VolumeKey::Of(SimMachine::IdOf(handle));
}

void RequireDurable(const SimMachine& machine, const AbsolutePath& file, std::string_view of) {
  if (machine.disk.IsDurable(file)) return;
  throw BrokenPromise(1, fmt::format("{} has no durable {}", of, file));
}

void RequireStagingRecord(const SimMachine& machine, const std::string& handle) {
  const AbsolutePath file = RecordBeside(machine.StagingOf(handle));
  RequireDurable(machine, file, "the use of " + handle);
  const std::string text = Must(machine.disk.Read(file, SIZE_MAX)).value();
  const std::string whole =
      fmt::format("{{\"driverName\":\"{}\",\"volumeHandle\":\"{}\"}}\n", SimDriver::kName, handle);
  if (text != whole && text != kDamagedRecord) {
    throw BrokenPromise(1, fmt::format("the record of {} reads {}", handle, text));
  }
}

void RequireTargetRecord(const SimMachine& machine, const std::string& handle,
                         const AbsolutePath& target) {
  const std::string of = fmt::format("{} at {}", handle, target);
  const std::string hash = Sha256Hex(target.str());
  const VolumeKey key = KeyOfHandle(handle);
  if (!machine.disk.IsDurable(Format1Target(machine.layout, key, hash))) {
    RequireDurable(machine, machine.layout.VolumeDirectory(key) / hash, of);
  }
  RequireDurable(machine, machine.layout.TargetLink(target), of);
}

void RequireAttachmentRecord(const SimMachine& machine, const std::string& handle) {
  const VolumeKey key = KeyOfHandle(handle);
  if (machine.disk.IsDurable(Format1Attachment(machine.layout, key))) return;
  RequireDurable(machine, machine.layout.VolumeDirectory(key) / kAttachmentName,
                 "the attachment of " + handle);
}

bool IsMountedOrAboutToBe(const SimMachine& machine, const SimVolume& volume) {
  return volume.late_step == Step::kStage || volume.late_step == Step::kPublish ||
         std::ranges::count(machine.kernel.mounts(), volume.device, &MountEntry::device) > 0;
}

bool IsInUse(const SimMachine& machine, const SimVolume& volume) {
  return volume.staged || !volume.targets.empty() || machine.kernel.IsBusy(volume.device) ||
         IsMountedOrAboutToBe(machine, volume);
}

void CheckTargetIsFair(const SimMachine& machine, const SimCall& call, const SimVolume& volume) {
  const auto mount = machine.kernel.MountAt(call.path);
  if (mount && mount->root == machine.StagingOf(call.handle)) return;
  if (mount ? mount->device == volume.device : Must(machine.disk.List(call.path)).empty()) return;
  throw BrokenPromise(4, fmt::format("{} of {} was sent for {}, which holds another's data",
                                     NameOf(call.step), call.handle, call.path));
}

}  // namespace

BrokenPromise::BrokenPromise(int number, std::string_view how)
    : std::runtime_error(fmt::format("promise {}: {}", number, how)) {}

void CheckCall(SimMachine& machine, const SimCall& call) {
  const SimVolume& volume = machine.driver.volume(call.handle);
  const AbsolutePath staging = machine.StagingOf(call.handle);
  switch (call.step) {
    case Step::kAttach:
      return RequireAttachmentRecord(machine, call.handle);
    case Step::kStage:
      return RequireStagingRecord(machine, call.handle);
    case Step::kPublish:
      RequireStagingRecord(machine, call.handle);
      RequireTargetRecord(machine, call.handle, call.path);
      if (machine.driver.stages && !machine.kernel.MountAt(staging) &&
          !volume.has_feigned_a_stage) {
        throw BrokenPromise(5, fmt::format("publishing {} binds the host's disk", call.handle));
      }
      return CheckTargetIsFair(machine, call, volume);
    case Step::kUnpublish:
      return CheckTargetIsFair(machine, call, volume);
    case Step::kUnstage:
      if (Must(machine.disk.KindOf(RecordBeside(staging))) == FileKind::kMissing) {
        throw BrokenPromise(2, fmt::format("{} was unstaged with no record", call.handle));
      }
      if (volume.targets.empty() && volume.late_step != Step::kPublish) return;
      throw BrokenPromise(3, fmt::format("{} was unstaged while published", call.handle));
    default:
      if (!IsInUse(machine, volume)) return;
      throw BrokenPromise(3, fmt::format("{} was detached while in use", call.handle));
  }
}

void CheckRecords(SimMachine& machine) {
  for (const auto& [handle, volume] : machine.driver.volumes()) {
    if (volume.attached || volume.late_step == Step::kAttach) {
      RequireAttachmentRecord(machine, handle);
    }
    if (IsMountedOrAboutToBe(machine, volume)) RequireStagingRecord(machine, handle);
    for (const AbsolutePath& target : volume.targets) RequireTargetRecord(machine, handle, target);
  }
}

void CheckReport(SimMachine& machine) {
  const SimProcess onlooker(machine);
  const InUseReport report = ReportInUse(Must(ListVolumes(onlooker.mounter().parts())));
  for (const auto& [handle, volume] : machine.driver.volumes()) {
    const bool is_reported =
        std::ranges::count(report.volumes, UniqueName(SimMachine::IdOf(handle))) > 0 ||
        std::ranges::count(report.unidentified, machine.StagingOf(handle).str()) > 0;
    if (IsInUse(machine, volume) && !is_reported) {
      throw BrokenPromise(3, fmt::format("{} is in use, and reported free", handle));
    }
  }
}

std::vector<std::string> LeftoversOf(const SimMachine& machine) {
  std::vector<std::string> left;
  const Layout& layout = machine.layout;
  for (const auto& [directory, depth] :
       {std::pair(layout.CsiStaging(), 2), {layout.Volumes(), 2}, {layout.TargetLinks(), 1}}) {
    std::ranges::move(machine.disk.EntriesBelow(directory, depth), std::back_inserter(left));
  }
  for (const auto& [handle, volume] : machine.driver.volumes()) {
    if (IsInUse(machine, volume)) left.push_back("the use of " + handle);
    if (volume.attached) left.push_back("the attachment of " + handle);
  }
  return left;
}

}  // namespace csi_shim::test
