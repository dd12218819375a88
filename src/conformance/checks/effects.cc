// What was asked for takes effect.
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <array>
#include <sstream>

#include "conformance/check.h"
#include "conformance/steps.h"
#include "conformance/volume_io.h"
#include "os/descriptor_io.h"

namespace csi_shim::conformance {
namespace {

Verdict HonoursReadOnly(Trial& trial) {
  Subject subject = NewSubject(trial);
  subject.request.read_only = true;
  CSI_TRY(BringUp(trial, subject));
  return ExpectNoWrite(trial, subject);
}

Subject NewBlockSubject(Trial& trial) {
  trial.kind() = {.block = true};
  return NewSubject(trial);
}

Verdict PublishesADevice(Trial& trial) {
  Subject subject = NewBlockSubject(trial);
  CSI_TRY(BringUpIfSupported(trial, subject));
  return DoSteps(trial, Rpc::kUnpublish, Rpc::kDetach, subject);
}

Verdict HonoursReadOnlyBlock(Trial& trial) {
  Subject subject = NewBlockSubject(trial);
  subject.request.read_only = true;
  CSI_TRY(BringUpIfSupported(trial, subject));
  return ExpectNoWrite(trial, subject);
}

Verdict AppliesMountFlags(Trial& trial) {
  constexpr std::array<std::pair<const char*, unsigned long>, 2> kFlags = {
      {{"noexec", ST_NOEXEC}, {"nosuid", ST_NOSUID}}};
  Subject subject = NewSubject(trial);
  for (const auto& [name, bit] : kFlags) subject.request.mount_flags.emplace_back(name);
  CSI_TRY(BringUpIfSupported(trial, subject));
  Measurement measured;
  CSI_TRY(Measure(trial, subject, measured));
  for (const auto& [name, bit] : kFlags) {
    if ((measured.mount_flags & bit) == 0) {
      return Verdict::Fail("a target mounted noexec and nosuid", fmt::format("it is not {}", name));
    }
  }
  return {};
}

// No bind mount can set this one, so it shows whether the filesystem's own mount got the flags.
Verdict AppliesFilesystemFlags(Trial& trial) {
  Subject subject = NewSubject(trial);
  subject.request.mount_flags.emplace_back("sync");
  CSI_TRY(BringUpIfSupported(trial, subject));
  const auto mount = CSI_TRY(DiskFilesystemAt(trial, subject));
  if (!mount || !mount->root.IsRoot())
    return Verdict::Skip("the volume has no filesystem of its own");
  Measurement measured;
  CSI_TRY(Measure(trial, subject, measured));
  return (measured.mount_flags & ST_SYNCHRONOUS) != 0
             ? Verdict()
             : Verdict::Fail("a filesystem mounted sync", "it is not");
}

// A user namespace has only the groups that it maps.
bool GroupExistsHere(std::uint64_t group) {
  const auto map = ReadFile("/proc/self/gid_map", 1 << 16);
  if (!map) return true;
  std::istringstream ranges(*map);
  for (std::uint64_t first = 0, outside = 0, count = 0; ranges >> first >> outside >> count;) {
    if (group >= first && group - first < count) return true;
  }
  return false;
}

Verdict AppliesMountGroup(Trial& trial) {
  constexpr gid_t kSomeGroup = 4242;
  Subject subject = NewSubject(trial);
  const gid_t group = subject.request.mount_group.value_or(kSomeGroup);
  if (!GroupExistsHere(group)) {
    return Verdict::Skip(fmt::format("this user namespace has no group {}", group));
  }
  subject.request.mount_group = group;
  CSI_TRY(BringUp(trial, subject));
  CSI_TRY(WriteMarker(trial, subject));
  Measurement measured;
  CSI_TRY(Measure(trial, subject, measured));
  constexpr mode_t kReadWrite = S_IRGRP | S_IWGRP;
  if (measured.marker_group == group && (measured.marker_mode & kReadWrite) == kReadWrite)
    return {};
  return Verdict::Fail(fmt::format("a new file that group {} can read and write", group),
                       fmt::format("it has group {} and mode {:o}", measured.marker_group,
                                   measured.marker_mode & ALLPERMS));
}

Verdict AcceptsPlainWriter(Trial& trial) {
  Subject subject = NewSubject(trial);
  subject.request.access_mode = AccessMode::kSingleNodeWriter;
  return BringUp(trial, subject);
}

Verdict AllowsOneWriter(Trial& trial) {
  Subject subject = NewSubject(trial);
  subject.request.access_mode = AccessMode::kSingleNodeSingleWriter;
  CSI_TRY(BringUpIfSupported(trial, subject));
  return ExpectCode(trial.Send(Rpc::kPublish, AtAnotherTarget(trial, subject)),
                    {grpc::FAILED_PRECONDITION});
}

}  // namespace

Checks EffectChecks() {
  constexpr Need kMultiWriter = needs::Capability("the node's SINGLE_NODE_MULTI_WRITER");
  return {
      {.id = "publish.read-only",
       .section = "NodePublishVolume",
       .rule = "A target that was published read-only rejects writes.",
       .needs = {needs::kVolume, needs::kFilesystem},
       .run = HonoursReadOnly,
       .is_for_each_kind = true},
      {.id = "publish.mount-flags",
       .level = Level::kShould,
       .section = "CreateVolume (VolumeCapability)",
       .rule = "Mount flags take effect at the target, or are refused.",
       .needs = {needs::kVolume, needs::kFilesystem, needs::kMounts},
       .run = AppliesMountFlags},
      {.id = "stage.mount-flags",
       .section = "NodeStageVolume",
       .rule = "A volume's own filesystem is mounted with the flags that were asked for, or they "
               "are refused.",
       .needs = {needs::kVolume, needs::kFilesystem, needs::kMounts},
       .run = AppliesFilesystemFlags,
       .same_fault_as = {"publish.mount-flags"},
       .is_for_each_kind = true},
      {.id = "publish.mount-group",
       .level = Level::kShould,
       .section = "CreateVolume (VolumeCapability)",
       .rule = "With a mount group, new files belong to that group.",
       .needs = {needs::kVolume, needs::Capability("VOLUME_MOUNT_GROUP"), needs::kFilesystem,
                 needs::kWrites, needs::kRisk},
       .run = AppliesMountGroup},
      {.id = "publish.single-node-writer",
       .section = "NodeGetCapabilities",
       .rule = "A driver with the newer single-node modes still accepts SINGLE_NODE_WRITER.",
       .needs = {needs::kVolume, kMultiWriter, needs::kWrites},
       .run = AcceptsPlainWriter},
      {.id = "publish.single-writer",
       .level = Level::kShould,
       .section = "NodePublishVolume",
       .rule = "With SINGLE_NODE_SINGLE_WRITER a second target gets FAILED_PRECONDITION.",
       .needs = {needs::kVolume, kMultiWriter, needs::kWrites},
       .run = AllowsOneWriter},
      {.id = "block.device",
       .section = "NodePublishVolume",
       .rule = "A raw block volume appears at the target as a block device, or is refused.",
       .needs = {needs::kVolume, needs::kBlock},
       .run = PublishesADevice},
      {.id = "block.read-only",
       .section = "NodePublishVolume",
       .rule = "A read-only raw block target rejects writes. A read-only bind mount does not "
               "achieve that.",
       .needs = {needs::kVolume, needs::kBlock, needs::kRisk},
       .run = HonoursReadOnlyBlock,
       .same_fault_as = {"block.device", "publish.read-only"}},
  };
}

}  // namespace csi_shim::conformance
