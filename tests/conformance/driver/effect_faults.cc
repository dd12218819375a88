#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "conformance/driver/faults.h"

namespace csi_shim::test {
namespace {

namespace fs = std::filesystem;
using Needs = Quirk::Needs;
using PublishRequest = v1::NodePublishVolumeRequest;

void Empty(const fs::path& directory) {
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator(directory, missing)) fs::remove_all(entry);
}

void LoseData(const Exchange& call) { Empty(call.data().str()); }

void MakeReadOnly(const std::string& path) {
  mount(nullptr, path.c_str(), nullptr, MS_REMOUNT | MS_BIND | MS_RDONLY, nullptr);
}

// Answers OK, and does nothing, when there is something to unmount.
Behaviour LeavesMount(
    std::string_view method,
    const std::function<bool(Exchange&)>& when = [](Exchange&) { return true; }) {
  return On(method, [=](Exchange& call) {
    return !call.id().empty() && call.IsMounted() && when(call) ? Status::OK : call.forward();
  });
}

Status StackIfMounted(Exchange& call) {
  const bool was_mounted = call.IsMounted();
  Status status = call.forward();
  if (status.ok() && was_mounted) call.BindDataAtPath();
  return status;
}

// Runs `act` on the volume's other targets, after `method`.
Behaviour TouchesSiblings(std::string_view method,
                          const std::function<void(Exchange&, const std::string&)>& act) {
  return [=](Exchange& call) {
    Status status = call.forward();
    if (!status.ok()) return status;
    if (call.Is(kPublish)) call.memory.Add(call.id() + call.path());
    if (!call.Is(method)) return status;
    for (const std::string& target : call.memory.After(call.id())) {
      if (!fs::path(call.path()).lexically_normal().string().starts_with(target)) act(call, target);
    }
    return status;
  };
}

void ShareOneDirectory(Exchange& call) {
  const fs::path data = (call.directory / "state/volumes" / call.Get("name") / "data").str();
  fs::create_directories((call.directory / "shared").str());
  fs::remove(data);
  fs::create_symlink((call.directory / "shared").str(), data);
}

// Edits the capability of every request that has one.
Behaviour Rewrites(const std::function<void(v1::VolumeCapability&)>& edit) {
  return [=](Exchange& call) {
    if (call.Is(kCreate))
      std::ranges::for_each(*call.In<v1::CreateVolumeRequest>().mutable_volume_capabilities(),
                            edit);
    if (call.capability() != nullptr) edit(*call.capability());
    return call.forward();
  };
}

Status BindsDeviceReadOnly(Exchange& call) {
  auto& request = call.In<PublishRequest>();
  const bool cheats = request.readonly() && request.volume_capability().has_block();
  if (cheats) request.set_readonly(false);
  Status status = call.forward();
  if (cheats) MakeReadOnly(call.path());
  return status;
}

void WipeRawDevice(Exchange& call) {
  const auto& request = call.In<v1::NodeStageVolumeRequest>();
  if (!request.volume_capability().has_block()) return;
  std::ofstream(request.publish_context().at("device")) << std::string(512, '\0');
}

Status PretendsToExpand(Exchange& call) {
  if (call.Is(kExpand)) call.In<v1::NodeExpandVolumeRequest>().clear_capacity_range();
  if (!call.Is(kExpandStorage)) return call.forward();
  auto& range = *call.In<v1::ControllerExpandVolumeRequest>().mutable_capacity_range();
  const std::int64_t asked = range.required_bytes();
  range.set_required_bytes(1);
  Status status = call.forward();
  auto& reply = call.Out<v1::ControllerExpandVolumeResponse>();
  reply.set_capacity_bytes(std::max(asked, reply.capacity_bytes()));
  return status;
}

Behaviour ChokesOn(const std::function<bool(const std::string&)>& is_awkward) {
  return On(kPublish,
            [=](Exchange& call) { return is_awkward(call.path()) ? Broken() : call.forward(); });
}

// It does not find the target in the mount table, and so deletes what it takes for leftovers.
Behaviour DeletesThrough(const std::function<bool(const std::string&)>& is_awkward) {
  return [=](Exchange& call) {
    if ((!call.Is(kPublish) && !call.Is(kUnpublish)) || !is_awkward(call.path())) {
      return call.forward();
    }
    if (call.Is(kUnpublish)) LoseData(call);
    call.Set("target_path", fs::absolute(call.path()).lexically_normal());
    return call.forward();
  };
}

// The first publish of the check waits for a second, and both mount.
Status RacesToPublish(Exchange& call) {
  if (!call.IsAbout("duplicates")) return call.forward();
  const int arrival = call.memory.Add("arrivals");
  AwaitUnlessCancelled(call, [&] { return call.memory.Count("arrivals") > 1; });
  Status status = call.forward();
  if (arrival == 2) call.BindDataAtPath();
  return status;
}

// The call is slow, and when its caller gives up it mounts after the reverse call.
Behaviour MountsLate(std::string_view method, std::string_view reverse, std::string_view check) {
  return [=](Exchange& call) {
    if (!call.IsAbout(check)) return call.forward();
    if (call.Is(method)) {
      const int reversals = call.memory.Count("reversals");
      const auto done = std::chrono::steady_clock::now() + std::chrono::milliseconds(800);
      if (AwaitUnlessCancelled(call, [&] { return std::chrono::steady_clock::now() > done; })) {
        return call.forward();
      }
      while (call.memory.Count("reversals") == reversals) usleep(1000);
      call.BindDataAtPath();
      return Status::OK;
    }
    Status status = call.forward();
    if (call.Is(reverse) || call.Is(kDelete)) call.memory.Add("reversals");
    return status;
  };
}

Status RemembersTargetsInMemory(Exchange& call) {
  if (call.Is(kPublish)) call.memory.Add(call.id());
  const bool forgot = call.Is(kUnpublish) && call.IsMounted() && !call.id().empty() &&
                      call.memory.Count(call.id()) == 0;
  return forgot ? Status::OK : call.forward();
}

Status TrustsItsMarker(Exchange& call) {
  const fs::path marker = (call.directory / ("staged-" + call.id())).str();
  if (call.Is(kStage) && fs::exists(marker) && !call.IsMounted()) return Status::OK;
  Status status = call.forward();
  if (status.ok() && call.Is(kStage)) std::ofstream(marker).flush();
  if (call.Is(kUnstage)) fs::remove(marker);
  return status;
}

// Answers OK to a repeat that differs from the first call in that way.
Behaviour OverlooksChange(const std::function<bool(const v1::VolumeCapability&)>& is_changed) {
  return [=](Exchange& call) {
    const Status status = call.forward();
    return status.error_code() == grpc::ALREADY_EXISTS && call.capability() != nullptr &&
                   is_changed(*call.capability())
               ? Status::OK
               : status;
  };
}

Status RefusesChangedContext(Exchange& call) {
  const auto& context = call.In<PublishRequest>().volume_context();
  const auto tokens = context.find("csi.storage.k8s.io/serviceAccount.tokens");
  const bool is_new = tokens != context.end() && call.memory.Add(tokens->second) == 1;
  return is_new && call.IsMounted() ? Status(grpc::ALREADY_EXISTS, "") : call.forward();
}

void SplitAtCommas(v1::VolumeCapability& capability) {
  if (!capability.has_mount()) return;
  auto& flags = *capability.mutable_mount()->mutable_mount_flags();
  // It leaves the label to a helper, and passes the rest of the flag on.
  for (std::string& flag : flags) {
    if (flag.starts_with("context=")) flag = flag.find(',') == std::string::npos ? "nodev" : "c2";
  }
}

Status KeepsATargetReadOnly(Exchange& call) {
  auto& request = call.In<PublishRequest>();
  request.set_readonly(call.memory.Add(call.path(), request.readonly() ? 1 : 0) > 0);
  return call.forward();
}

Status TrustsItsMemory(Exchange& call) {
  if (call.Is(kUnpublish)) call.memory.Forget(call.path());
  return call.Is(kPublish) && call.memory.Add(call.path()) > 1 && !call.IsMounted()
             ? Status::OK
             : call.forward();
}

std::vector<Quirk> FaultsOfUse() {
  using Capability = v1::VolumeCapability;
  using Health = v1::NodeGetVolumeHealthResponse;
  return {
      {"FormatsForAnotherType", "data.other-fs-type",
       Before(kStage,
              [](Exchange& call) {
                if (call.capability() != nullptr && call.capability()->mount().fs_type() == "xfs")
                  LoseData(call);
              })},
      {"OverlooksFsType", "conflict.fs-type",
       OverlooksChange([](const Capability& one) { return one.mount().fs_type() == "xfs"; }),
       Needs::kLoopDevices},
      {"OverlooksFlags", "conflict.flags",
       OverlooksChange([](const Capability& one) { return one.mount().mount_flags_size() > 0; })},
      {"OverlooksAccessMode", "conflict.access-mode", OverlooksChange([](const Capability& one) {
         return one.access_mode().mode() == Capability::AccessMode::SINGLE_NODE_READER_ONLY;
       })},
      {"HealthBreaks", "health.succeeds", WithEveryCapability(Fails(kHealth))},
      {"IsAlwaysDegraded", "health.normal",
       WithEveryCapability(
           After(kHealth,
                 [](Exchange& call) {
                   call.Out<Health>().mutable_volume_health()->add_health_statuses()->set_reason(
                       "Degraded");
                 }))},
      {"IsAlwaysHealthy", "health.lost-mount",
       WithEveryCapability(Miscodes(kHealth, grpc::NOT_FOUND, grpc::OK))},
      {"LeavesInlineMounted", "kubelet.inline",
       WithEveryCapability(
           LeavesMount(kUnpublish, [](Exchange& call) { return call.id().starts_with("csi-"); }))},
      {"RefusesANewToken", "kubelet.republish", On(kPublish, RefusesChangedContext)},
      {"SplitsAtCommas", "kubelet.selinux-label", Rewrites(SplitAtCommas)},
      {"TrustsADeadMount", "kubelet.aborted-filesystem",
       [](Exchange& call) {
         const Status status = call.forward();
         return status.error_code() == grpc::FAILED_PRECONDITION && call.IsMounted() ? Status::OK
                                                                                     : status;
       },
       Needs::kLoopDevices},
      {"KeepsATargetReadOnly", "history.calls", On(kPublish, KeepsATargetReadOnly)},
      {"TrustsItsMemory", "history.lost-mounts", TrustsItsMemory},
      {"ForgetsItsTargets", "history.restarts", RemembersTargetsInMemory, Needs::kOwnProcess},
  };
}

std::vector<Quirk> FaultsOfMounting() {
  using Capability = v1::VolumeCapability;
  using Stats = v1::NodeGetVolumeStatsResponse;
  const auto sets_read_only = [](bool value) {
    return Before(kPublish, [=](Exchange& call) { call.In<PublishRequest>().set_readonly(value); });
  };
  return {
      {"PublishMountsNothing", "publish.mounts",
       After(kPublish, [](Exchange& call) { umount(call.path().c_str()); })},
      {"UnpublishLeavesMount", "unpublish.unmounts", LeavesMount(kUnpublish)},
      {"UnstageLeavesMount", "unstage.unmounts", LeavesMount(kUnstage)},
      {"LeavesTarget", "unpublish.removes-target",
       After(kUnpublish, [](Exchange& call) { mkdir(call.path().c_str(), 0755); })},
      {"StageStacks", "repeat.stage", On(kStage, StackIfMounted)},
      {"PublishStacks", "repeat.publish", On(kPublish, StackIfMounted)},
      {"AlwaysReadOnly", "publish.writable", sets_read_only(true)},
      {"NeverReadOnly", "publish.read-only", sets_read_only(false)},
      {"DropsMountFlags", "publish.mount-flags", Rewrites([](Capability& one) {
         if (one.has_mount()) one.mutable_mount()->clear_mount_flags();
       })},
      {"DropsMountGroup", "publish.mount-group", Rewrites([](Capability& one) {
         if (one.has_mount()) one.mutable_mount()->clear_volume_mount_group();
       }),
       Needs::kRoot},
      {"SharesSingleWriter", "publish.single-writer", Rewrites([](Capability& one) {
         one.mutable_access_mode()->set_mode(Capability::AccessMode::SINGLE_NODE_MULTI_WRITER);
       })},
      {"MountsInsteadOfBlock", "block.device",
       Rewrites([](Capability& one) { one.mutable_mount(); })},
      {"WipesRawDevice", "block.data", After(kStage, WipeRawDevice), Needs::kLoopDevices},
      {"BindsDeviceReadOnly", "block.read-only", On(kPublish, BindsDeviceReadOnly),
       Needs::kLoopDevices},
      {"ListsNoNodes", "attach.listed",
       After("ListVolumes",
             [](Exchange& call) {
               for (auto& entry : *call.Out<v1::ListVolumesResponse>().mutable_entries()) {
                 entry.clear_status();
               }
             })},
      {"SwapsUsedAndAvailable", "stats.agree",
       After(kStats,
             [](Exchange& call) {
               v1::VolumeUsage& usage = *call.Out<Stats>().mutable_usage(0);
               const std::int64_t used = usage.used();
               usage.set_used(usage.available());
               usage.set_available(used);
             })},
      {"HasNoCondition", "stats.condition",
       After(kStats, [](Exchange& call) { call.Out<Stats>().clear_volume_condition(); })},
      {"PretendsToExpand", "expand.grows", PretendsToExpand, Needs::kLoopDevices},
  };
}

std::vector<Quirk> FaultsOfData() {
  return {
      {"UnpublishLosesData", "data.survives-unpublish", After(kUnpublish, LoseData)},
      {"StageFormats", "data.survives-unstage", After(kStage, LoseData)},
      {"DetachLosesData", "data.survives-detach", After(kDetach, LoseData)},
      {"VolumesShareData", "data.volumes-distinct", After(kCreate, ShareOneDirectory)},
      {"UnpublishesSiblings", "data.targets-independent",
       TouchesSiblings(kUnpublish,
                       [](Exchange&, const std::string& other) { umount(other.c_str()); })},
      {"ReadOnlySpreads", "data.read-only-apart",
       TouchesSiblings(kPublish,
                       [](Exchange& call, const std::string& other) {
                         if (call.In<PublishRequest>().readonly()) MakeReadOnly(other);
                       })},
      {"DeletesWhenBusy", "data.busy-target",
       On(kUnpublish,
          [](Exchange& call) {
            Status status = call.forward();
            if (status.error_code() == grpc::INTERNAL) LoseData(call);
            return status;
          })},
      {"DeletesBesideTarget", "data.files-beside-paths",
       After(kUnpublish,
             [](Exchange& call) {
               fs::remove(fs::path(call.path()).parent_path() / "vol_data.json");
             })},
      {"EmptiesTarget", "data.files-in-target",
       Before(kPublish,
              [](Exchange& call) {
                if (call.path().starts_with('/') && !call.IsMounted()) Empty(call.path());
              })},
  };
}

std::vector<Quirk> FaultsOfCircumstance() {
  const auto has = [](std::string_view part) {
    return [=](const std::string& path) { return path.find(part) != std::string::npos; };
  };
  const auto reaches = [](std::size_t length) {
    return [=](const std::string& path) { return path.size() >= length; };
  };
  return {
      {"DeletesThroughSpaces", "paths.spaces", DeletesThrough(has(" "))},
      {"ChokesOnCommas", "paths.punctuation", ChokesOn(has(","))},
      {"ChokesOnUnicode", "paths.unicode", ChokesOn(has("é"))},
      {"ChokesOn128Bytes", "paths.128-bytes", ChokesOn(reaches(128))},
      {"ChokesOn1024Bytes", "paths.long", ChokesOn(reaches(1024))},
      {"MissesTrailingSlash", "paths.trailing-slash",
       LeavesMount(kUnpublish, [](Exchange& call) { return call.path().ends_with('/'); })},
      {"DeletesThroughRelative", "paths.relative", DeletesThrough(has("../"))},
      {"RacesToPublish", "timing.duplicates", On(kPublish, RacesToPublish)},
      {"StagesLate", "timing.abandoned-stage", MountsLate(kStage, kUnstage, "abandoned-stage")},
      {"PublishesLate", "timing.abandoned-publish",
       MountsLate(kPublish, kUnpublish, "abandoned-publish")},
      {std::string(kTripsOverOldSocket), "restart.comes-back",
       [](Exchange& call) { return call.forward(); }, Needs::kOwnProcess},
      {"RemembersTargetsInMemory", "restart.between-steps", RemembersTargetsInMemory,
       Needs::kOwnProcess},
      {"StacksAfterRestart", "restart.repeat",
       On(kPublish,
          [](Exchange& call) {
            return call.memory.Add(call.path()) == 1 ? StackIfMounted(call) : call.forward();
          }),
       Needs::kOwnProcess},
      {"TrustsItsMarker", "restart.reboot", TrustsItsMarker, Needs::kOwnProcess},
      {"UnmountsBlindly", "restart.reboot-teardown",
       On(kUnpublish,
          [](Exchange& call) {
            const bool lost = fs::exists(call.path()) && !call.IsMounted();
            const Status status = call.forward();
            return lost ? Status(grpc::INTERNAL, "umount: not mounted") : status;
          }),
       Needs::kOwnProcess},
  };
}

}  // namespace

std::vector<Quirk> FaultsOfEffect() {
  std::vector<Quirk> all;
  for (const auto group : {FaultsOfMounting, FaultsOfUse, FaultsOfData, FaultsOfCircumstance}) {
    std::ranges::move(group(), std::back_inserter(all));
  }
  return all;
}

}  // namespace csi_shim::test
