#include "conformance/compare.h"

#include <algorithm>
#include <system_error>

#include "conformance/need.h"
#include "conformance/volume_io.h"
#include "kernel_view/identity.h"
#include "os/system_disk.h"

namespace csi_shim::conformance {
namespace {

Verdict CompareMounts(Trial& trial, const AbsolutePath& path, Model::Place& place) {
  const std::size_t count = CSI_TRY(trial.session().mounts.AtOrUnder(path)).size();
  if (!place.mounts) place.mounts = place.state == Model::State::kLive ? count : 0;
  if (count != place.mounts) {
    return Verdict::Fail("the mounts that the earlier calls left",
                         fmt::format("{} has {} in place of {}", path, count, *place.mounts));
  }
  if (place.is_target && place.state == Model::State::kGone &&
      trial.Enforces("unpublish.removes-target") &&
      CSI_TRY(SystemDisk().KindOf(path)) != FileKind::kMissing) {
    return Verdict::Fail("no target once it is unpublished", fmt::format("{} still exists", path));
  }
  return {};
}

Verdict CompareData(const Sighting& seen, const Content& content, const AbsolutePath& target) {
  if (seen.os_error != 0 && (seen.os_error != ENOENT || content.write != 0)) {
    const std::string reason = fmt::format("reading it at {} gave: {}", target,
                                           std::generic_category().message(seen.os_error));
    return seen.os_error == ENOENT ? Verdict::Fail("the data that was written", reason).Grave()
                                   : Verdict::Fail("a target that works", reason);
  }
  if (content.write == 0) {
    if (seen.write == 0) return {};
    return Verdict::Fail("no data of another volume, or of a deleted one",
                         fmt::format("{} holds write {}", target, seen.write))
        .Grave();
  }
  if (seen.write != content.write) {
    return Verdict::Fail(
               "the data that was written",
               fmt::format("{} holds {} in place of write {}", target,
                           seen.write == 0 ? "something else" : fmt::format("write {}", seen.write),
                           content.write))
        .Grave();
  }
  if (content.far_offset == 0 || (seen.far_write == content.write && seen.digest == content.digest))
    return {};
  return Verdict::Fail("the data that was written",
                       fmt::format("other bytes of {} have changed", target))
      .Grave();
}

Verdict CompareAttributes(Trial& trial, const Sighting& seen, const Model::Volume& volume) {
  const auto& written = volume.content->attributes;
  if (!written || *written == seen.attributes) return {};
  // An object store keeps none for any volume, and so owes a copy none.
  if (volume.copy_check.empty()) trial.session().keeps_attributes = false;
  if (!trial.session().keeps_attributes || !trial.Enforces(volume.copy_check)) return {};
  const auto describe = [](const FileAttributes& one) {
    return fmt::format("mtime {}, mode {:o} and owner {}", one.modified, one.mode, one.owner);
  };
  return Verdict::Fail(
      "a copy that keeps its files' times, modes and owners",
      fmt::format("a file with {} has {}", describe(*written), describe(seen.attributes)));
}

Verdict CompareWritability(Trial& trial, const Subject& subject, const Occupant& occupant) {
  if (!occupant || !occupant.IsReadOnly() || subject.request.read_only ||
      !subject.request.mount_flags.empty() || !needs::kWrites.is_met(trial) ||
      !trial.Enforces("publish.writable"))
    return {};
  return Verdict::Fail("a target that can be written to",
                       fmt::format("{} is read-only", subject.target));
}

Verdict CompareSize(Trial& trial, const Subject& subject, const Occupant& occupant,
                    std::int64_t bytes, Model::Volume& volume) {
  // A reader may be unable to grow the filesystem.
  if (subject.request.read_only || !occupant || (!occupant.raw && !occupant.mount->root.IsRoot()))
    return {};
  const std::vector<BlockDevice> disks = CSI_TRY(OwnDisksOf(trial.session().kernel(), occupant));
  trial.footprint().NoteDisks(disks);
  // A device has whole sectors, and a filesystem keeps up to two fifths of it. Sizes grow twofold.
  constexpr std::int64_t kLargestSector = 4096;
  const std::int64_t least =
      occupant.raw ? volume.promised_bytes - kLargestSector : volume.promised_bytes / 5 * 3;
  volume.shows_size |= !disks.empty() || (bytes >= least && bytes <= volume.capacity);
  if (!volume.shows_size) return {};
  volume.capacity = std::max(volume.capacity, bytes);
  if (bytes >= least || !trial.Enforces(volume.size_check)) return {};
  return Verdict::Fail(
      "the size that was asked for",
      fmt::format("{} has {} bytes in place of {}", subject.target, bytes, volume.promised_bytes));
}

}  // namespace

Verdict ExpectContent(Trial& trial, const Subject& subject) {
  Model::Volume& volume = trial.model().volume(subject.id());
  const Sighting seen = CSI_TRY(LookInto(trial, subject, volume.content.value_or(Content())));
  if (volume.content) {
    CSI_TRY(CompareData(seen, *volume.content, subject.target).SameFaultAs(volume.copy_check));
    CSI_TRY(CompareAttributes(trial, seen, volume));
  }
  const Occupant occupant = CSI_TRY(OccupantOf(trial.session().kernel(), subject.target));
  CSI_TRY(CompareWritability(trial, subject, occupant));
  return CompareSize(trial, subject, occupant, seen.bytes, volume);
}

Verdict CompareWithModel(Trial& trial) {
  if (const std::string change = trial.model().TakeInconsistency(); !change.empty())
    return Verdict::Fail("a repeat that gets the same reply", change);
  for (auto& [path, place] : trial.model().places()) {
    if (place.state != Model::State::kLive && place.state != Model::State::kGone) continue;
    CSI_TRY(CompareMounts(trial, path, place));
    if (place.is_target && place.state == Model::State::kLive)
      CSI_TRY(ExpectContent(trial, place.subject));
  }
  return {};
}

}  // namespace csi_shim::conformance
