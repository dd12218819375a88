#include "mounter/admission.h"

#include <algorithm>

#include "base/text.h"
#include "model/options.h"
#include "mounter/job.h"
#include "os/resolve_path.h"
#include "store/desired_mounts.h"
#include "store/kubelet_tree.h"
#include "store/target_links.h"

namespace csi_shim {
namespace {

Result<void> CheckKindOfPath(const Disk& disk, const AbsolutePath& target, bool block) {
  AbsolutePath parent = target.Parent();
  while (CSI_TRY(disk.KindOf(parent)) == FileKind::kMissing) parent = parent.Parent();
  if (CSI_TRY(disk.KindOf(parent)) != FileKind::kDirectory) {
    return Usage("{} is not a directory", parent);
  }
  const FileKind kind = CSI_TRY(disk.KindOf(target));
  if (block && kind == FileKind::kDirectory && !CSI_TRY(disk.SealAt(target)).is_placeholder) {
    return Refused("{} is a directory, and a raw block volume appears as a file", target)
        .WithHint("name a path that does not exist yet");
  }
  if (!block && kind == FileKind::kEmptyFile) {
    return Refused("{} is a file, and a filesystem needs a directory", target)
        .WithHint("choose a new or empty directory");
  }
  return {};
}

Result<void> CheckNewUser(Job& job, const Facts& facts) {
  const VolumeState& state = job.state();
  const Goal& goal = job.goal();
  CSI_TRY(CheckNotDesiredByAnother(job.parts().root, goal.target, goal.owner));
  if (state.attachment.record && state.attachment.record->read_only && !goal.read_only) {
    return Refused("it is attached read-only")
        .WithHint("detach it first, or mount it read-only", {.option = "readOnly"});
  }
  const auto mode = job.driver().settings().options.access_mode;
  if (facts.other_users > 0 &&
      (mode == AccessMode::kReadWriteOncePod || mode == AccessMode::kSingleNodeSingleWriter)) {
    return Refused("{} allows one user, and it is in use at {}", NameOf(*mode),
                   state.Users().front()->Describe());
  }
  return {};
}

Result<void> CheckRepeat(const Job& job, const Target& known, const VolumeOptions& asked) {
  CSI_TRY(CheckSameTarget(known.record.value().options, job.request().target_options));
  // No step would follow, so no file would pass to the group.
  const auto& recorded = job.state().own.record;
  if (known.phase == Phase::kDone && asked.fs_group && recorded &&
      !recorded->settings.options.fs_group) {
    return Refused("the group conflicts with an earlier request for this target, which had none")
        .WithHint("unmount the target first, or leave the option out", {.option = "fsGroup"});
  }
  return {};
}

// Keys compare without case.
bool IsWithin(const StringMap& node, const StringMap& place) {
  return std::ranges::all_of(place, [&](const auto& wanted) {
    return std::ranges::any_of(node, [&](const auto& segment) {
      return ToLower(segment.first) == ToLower(wanted.first) && segment.second == wanted.second;
    });
  });
}

std::string DescribePlace(const StringMap& place) {
  std::vector<std::string> segments;
  for (const auto& [key, value] : place) segments.push_back(fmt::format("{}={}", key, value));
  return segments.empty() ? "none" : Join(segments, ",");
}

// A volume that is here already has shown that it can be.
Result<void> CheckTopology(Job& job) {
  const auto& creation = job.state().creation.record;
  if (!creation || !creation->topology || job.state().HasRecords()) return {};
  const StringMap node = CSI_TRY(CSI_TRY(job.driver().FindDriver())->Topology(job.call()));
  std::vector<std::string> places;
  for (const StringMap& place : *creation->topology) {
    if (IsWithin(node, place)) return {};
    places.push_back(DescribePlace(place));
  }
  return Refused("it is accessible only from the topology {}, and this node's is {}",
                 Join(places, " or "), DescribePlace(node))
      .WithHint("mount it on a node there");
}

// A visitor leaves the volume as its other users have it, now and when they come back.
Result<VolumeOptions> WithoutSideEffects(Job& job) {
  const VolumeState& state = job.state();
  VolumeOptions asked = job.request().options;
  if (state.attachment.Exists()) asked.attach.reset();
  const bool adds_group = asked.fs_group && !job.driver().settings().options.fs_group;
  if (adds_group && job.goal().HasTarget() && job.goal().read_only) {
    // Only a driver that maps the group as it mounts can give it to a reader.
    if (!state.IsRecordedInUse() && CSI_TRY(job.driver().FindDriver())->traits().applies_group) {
      return asked;
    }
    asked.fs_group.reset();
    job.Note("a read-only target gives no files to a group");
  }
  return asked;
}

}  // namespace

Result<AbsolutePath> ResolveTarget(const StateRoot& root, std::string_view text) {
  AbsolutePath as_typed = CSI_TRY(MakeAbsolute(text));
  // After a symlink ".." leads elsewhere than its spelling says.
  if (std::ranges::count(Split(text, '/'), "..") == 0) {
    if (const auto use = FindPodUse(root, as_typed)) return use->target;
    // Resolving a path inside one of our targets would enter that volume, which may hang.
    for (AbsolutePath path = as_typed; !path.IsRoot(); path = path.Parent()) {
      if (CSI_TRY(VolumeUsingPath(root, path))) return as_typed;
    }
  }
  // A driver may have left a symlink at a target, which is not followed, however it is spelt.
  return ResolvePath(text, [&](const AbsolutePath& link) {
    const auto claim = VolumeUsingPath(root, link);
    return claim && *claim;
  });
}

Result<void> CheckRequest(const Layout& layout, const MountRequest& request) {
  CSI_TRY(CheckOptions(request.options));
  CSI_TRY(CheckOptions(request.target_options));
  const AbsolutePath& target = request.target;
  if (!IsUtf8(target.str())) return Usage("the target {} is not UTF-8", Quoted(target.str()));
  if (layout.OverlapsState(target)) {
    return Refused("{} lies inside our own state, or would hide it", target)
        .WithHint(fmt::format("choose a path apart from {}", layout.root()));
  }
  return {};
}

Result<Facts::Capabilities> Admit(Job& job, const Facts& facts) {
  const VolumeState& state = job.state();
  const Goal& goal = job.goal();
  DriverSession& driver = job.driver();
  // It may have said "raw block", and a driver formats what it is asked to mount.
  if (!state.creation.damage.empty() && state.CurrentSettings() == nullptr) {
    return Refused("the record of its creation is unreadable: {}", state.creation.damage)
        .WithHint("create it again with the same name and options, which keeps its data");
  }
  const VolumeOptions asked = CSI_TRY(WithoutSideEffects(job));
  CSI_TRY(driver.ResolveOptions(asked));
  CSI_TRY(CheckTopology(job));
  const VolumeOptions& options = driver.settings().options;

  const auto& attachment = state.attachment.record;
  if (goal.kind == Goal::Kind::kAttach && attachment && goal.read_only && !attachment->read_only) {
    return Refused("read-only conflicts with an earlier request: it is attached for writing");
  }
  if (goal.HasTarget()) {
    const Target* known = state.FindUser(goal.target);
    CSI_TRY(known != nullptr ? CheckRepeat(job, *known, asked) : CheckNewUser(job, facts));
    if (!IsMounted(facts.target.mount) && !facts.target.has_content) {
      CSI_TRY(CheckKindOfPath(job.parts().root.disk(), goal.target, options.block == true));
    }
    if (goal.target.str().find_first_of(" \t\n") != std::string::npos) {
      job.Note(
          "the target's path has white space, which makes some drivers delete files on "
          "unpublish");
    }
  }

  // The controller is left alone, and may be down, while the attachment stands.
  const bool is_attached = facts.attachment.phase == Phase::kDone && !facts.attachment.is_doubted;
  const bool may_attach =
      job.request().options.attach != false &&
      (goal.kind == Goal::Kind::kAttach ||
       (goal.kind == Goal::Kind::kMount && !is_attached && options.attach != false));
  const bool attaches = may_attach && CSI_TRY(driver.FindAttacher()) != nullptr;
  return Facts::Capabilities{attaches, CSI_TRY(driver.FindDriver())->traits().stages};
}

}  // namespace csi_shim
