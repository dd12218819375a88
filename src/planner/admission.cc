// The rules by which a request is refused before anything is recorded or sent for it.
#include <utility>

#include "base/text.h"
#include "model/options.h"
#include "planner/rules.h"

namespace csi_shim {
namespace {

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

Result<void> CheckTopology(const RequestFacts& request) {
  std::vector<std::string> places;
  for (const StringMap& place : request.places) {
    if (IsWithin(request.node_topology, place)) return {};
    places.push_back(DescribePlace(place));
  }
  if (places.empty()) return {};
  return Refused("it is accessible only from the topology {}, and this node's is {}",
                 Join(places, " or "), DescribePlace(request.node_topology))
      .WithHint("mount it on a node there");
}

Result<void> CheckNewUser(const Facts& facts, const RequestFacts& request, const Goal& goal) {
  if (!request.desired_by.empty() && request.desired_by != goal.owner) {
    return Refused("{} belongs to owner {}", goal.target, Quoted(request.desired_by))
        .WithHint("choose another path");
  }
  if (facts.attachment.is_read_only == true && !goal.read_only) {
    return Refused("it is attached read-only")
        .WithHint("detach it first, or mount it read-only", {.option = "readOnly"});
  }
  const auto mode = request.access_mode;
  if (facts.other_users > 0 &&
      (mode == AccessMode::kReadWriteOncePod || mode == AccessMode::kSingleNodeSingleWriter)) {
    return Refused("{} allows one user, and it is in use at {}", NameOf(*mode),
                   DescribeUser(facts.other_user));
  }
  return {};
}

Result<void> CheckRepeat(const Facts& facts, const RequestFacts& request) {
  CSI_TRY(CheckSameTarget(request.earlier_target_options.value(), request.target_options));
  // No publish would follow, so no file would pass to the group.
  if (facts.target.phase == Phase::kDone && request.adds_group) {
    return Refused("the group conflicts with an earlier request for this target, which had none")
        .WithHint("unmount the target first, or leave the option out", {.option = "fsGroup"});
  }
  return {};
}

Result<void> CheckKindOfPath(const RequestFacts& request, const AbsolutePath& target) {
  if (request.file_in_the_way) return Usage("{} is not a directory", *request.file_in_the_way);
  if (request.is_block && request.at_target == FileKind::kDirectory) {
    return Refused("{} is a directory, and a raw block volume appears as a file", target)
        .WithHint("name a path that does not exist yet");
  }
  if (!request.is_block && request.at_target == FileKind::kEmptyFile) {
    return Refused("{} is a file, and a filesystem needs a directory", target)
        .WithHint("choose a new or empty directory");
  }
  return {};
}

// Only a person knows whether this host was renamed, or is a copy of one that still uses the disk.
Error AttachedUnderAnotherId(const Facts& facts, std::string_view now) {
  const std::string& recorded = facts.attachment.node_id;
  const Error error =
      Refused("it is recorded as attached to node {}, and the driver now calls this node {}",
              recorded, now);
  const std::string advice =
      fmt::format("unless {} is another host that uses it, give it back", recorded);
  const TargetFacts& user = MayHaveActed(facts.target.phase) ? facts.target : facts.other_user;
  if (user.owner.empty()) {
    return error.WithHint(advice,
                          To(facts, facts.staging.phase != Phase::kAbsent ? "unstage" : "detach"));
  }
  if (user.owner == kManualOwner)
    return error.WithHint(advice, To(facts, "umount", user.path.str()));
  return error.WithHint(fmt::format("{}: owner {} must withdraw {}, and ask for it again", advice,
                                    Quoted(user.owner), user.path));
}

}  // namespace

VolumeOptions WithoutSideEffects(VolumeOptions asked, const Facts& facts, const Goal& goal,
                                 bool takes_group) {
  if (facts.attachment.phase != Phase::kAbsent) asked.attach.reset();
  if (goal.HasTarget() && goal.read_only && !takes_group) asked.fs_group.reset();
  return asked;
}

Result<void> CheckAdmission(const Facts& facts, const Goal& goal) {
  const RequestFacts& request = facts.attempt.request.value();
  // A driver formats what it is asked to mount.
  if (!facts.creation_damage.empty()) {
    return Refused("the record of its creation is unreadable: {}", facts.creation_damage)
        .WithHint("create it again with the same name and options, which keeps its data");
  }
  CSI_TRY(CheckTopology(request));
  if (goal.kind == Goal::Kind::kAttach && goal.read_only &&
      facts.attachment.is_read_only == false) {
    return Refused("read-only conflicts with an earlier request: it is attached for writing");
  }
  if (!goal.HasTarget()) return {};
  CSI_TRY(request.earlier_target_options ? CheckRepeat(facts, request)
                                         : CheckNewUser(facts, request, goal));
  return CheckKindOfPath(request, goal.target);
}

Result<void> CheckNode(const Facts& facts) {
  const NodeFacts& node = facts.node.value();
  const std::string& recorded = facts.attachment.node_id;
  if (!recorded.empty() && recorded != node.info.id && !node.may_be_renamed) {
    return AttachedUnderAnotherId(facts, node.info.id);
  }
  const std::int64_t limit = node.info.max_volumes;
  if (facts.attachment.phase == Phase::kAbsent && limit > 0 &&
      std::cmp_greater_equal(node.attachments, limit)) {
    return Refused("this node has reached the driver's attach limit of {}", limit)
        .WithHint("detach another volume first");
  }
  return {};
}

}  // namespace csi_shim
