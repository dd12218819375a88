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

Result<void> ObservePath(const Disk& disk, const AbsolutePath& target, RequestFacts& request) {
  AbsolutePath parent = target.Parent();
  while (CSI_TRY(disk.KindOf(parent)) == FileKind::kMissing) parent = parent.Parent();
  if (CSI_TRY(disk.KindOf(parent)) != FileKind::kDirectory) request.file_in_the_way = parent;
  request.at_target = CSI_TRY(disk.KindOf(target));
  if (request.is_block && request.at_target == FileKind::kDirectory &&
      CSI_TRY(disk.SealAt(target)).is_placeholder) {
    request.at_target = FileKind::kMissing;
  }
  return {};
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
    const auto user = VolumeUsingPath(root, link);
    return user && *user;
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

Result<RequestFacts> ObserveRequest(Job& job, const Facts& facts) {
  const VolumeState& state = job.state();
  const Goal& goal = job.goal();
  DriverSession& session = job.driver();
  Driver* driver = CSI_TRY(session.FindDriver());
  const VolumeOptions& given = job.request().options;
  const bool takes_group = session.settings().options.fs_group ||
                           (!state.IsRecordedInUse() && driver->traits().applies_group);
  const VolumeOptions asked = WithoutSideEffects(given, facts, goal, takes_group);
  if (asked.fs_group != given.fs_group) job.Note("a read-only target gives no files to a group");
  CSI_TRY(session.ResolveOptions(asked));

  const VolumeOptions& options = session.settings().options;
  RequestFacts request = {.stages = driver->traits().stages,
                          .is_block = options.block == true,
                          .access_mode = options.access_mode,
                          .declines_attach = given.attach == false,
                          .inherits_no_attach = options.attach == false,
                          .adds_group = asked.fs_group && state.stage.body &&
                                        !state.stage.body->settings.options.fs_group,
                          .target_options = job.request().target_options};
  // A volume that is here already has shown that it can be.
  if (const auto& creation = state.creation.body;
      creation && creation->topology && !state.HasRecords()) {
    request.places = *creation->topology;
    request.node_topology = CSI_TRY(driver->Topology(job.call()));
  }
  if (!goal.HasTarget()) return request;

  if (const Target* known = state.FindUser(goal.target)) {
    request.earlier_target_options = known->body.value().options;
  } else if (const auto desired = ReadDesiredAt(job.parts().root, goal.target)) {
    request.desired_by = desired->owner;
  }
  if (!IsMounted(facts.target.mount) && !facts.target.has_content) {
    CSI_TRY(ObservePath(job.parts().root.disk(), goal.target, request));
  }
  if (goal.target.str().find_first_of(" \t\n") != std::string::npos) {
    job.Note(
        "the target's path has white space, which makes some drivers delete files on unpublish");
  }
  return request;
}

}  // namespace csi_shim
