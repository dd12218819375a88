// Mistakes that public CSI drivers have made and fixed, each made anew here from its description.
// A comment names the repository, and the pull request or issue.
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "conformance/driver/exchange.h"
#include "conformance/driver/faults.h"
#include "os/kernel_mounts.h"
#include "os/process.h"

namespace csi_shim::test {
namespace {

namespace fs = std::filesystem;
using Creation = v1::CreateVolumeRequest;

std::int64_t RoundedUp(std::int64_t bytes, std::int64_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

fs::path NoteOf(const Exchange& call, std::string_view about, const std::string& id) {
  return (call.directory / fmt::format("{}-{}", about, id)).str();
}

bool IsCopying(const Exchange& call) {
  return call.Is(kCreate) && call.In<Creation>().has_volume_content_source();
}

// As when a disk is pulled: what is not on it yet never arrives.
void PullTheDisk(const Exchange& call) {
  const std::string mount_point = (call.directory / "pulled").str();
  fs::create_directories(mount_point);
  for (const char* type : {"ext4", "xfs"}) {
    if (mount(call.device().c_str(), mount_point.c_str(), type, 0, nullptr) != 0) continue;
    std::uint32_t flush_nothing = 2;
    ioctl(UniqueFd(open(mount_point.c_str(), O_RDONLY | O_CLOEXEC)).get(),
          _IOR('X', 125, std::uint32_t), &flush_nothing);
    umount(mount_point.c_str());
  }
}

Status RollsBackTooMuch(Exchange& call) {
  Status status = call.forward();
  if (status.error_message().find("is already staged at") != std::string::npos && !call.IsMounted())
    PullTheDisk(call);
  return status;
}

void RoundPastTheLimit(Exchange& call) {
  if (!call.In<Creation>().has_capacity_range()) return;
  auto& range = *call.In<Creation>().mutable_capacity_range();
  if (range.limit_bytes() < range.required_bytes() && range.limit_bytes() != 0) return;
  range.set_required_bytes(RoundedUp(range.required_bytes(), 4 << 20));
  range.clear_limit_bytes();
}

Status KnowsStagesOnlyInMemory(Exchange& call) {
  if (call.Is(kStage)) call.memory.Add(call.id());
  const bool forgot = call.Is(kPublish) && call.capability() != nullptr && !call.id().empty() &&
                      !call.path().empty() && call.memory.Count(call.id()) == 0;
  return forgot ? Status(grpc::FAILED_PRECONDITION, "it is not staged") : call.forward();
}

Status RestoresWithNewTimes(Exchange& call) {
  Status status = call.forward();
  if (status.ok() && IsCopying(call) && call.In<Creation>().volume_content_source().has_snapshot())
    std::ofstream(NoteOf(call, "restored", call.Get("name"))).flush();
  if (status.ok() && call.Is(kStage) && fs::remove(NoteOf(call, "restored", call.id()))) {
    for (const auto& entry : fs::recursive_directory_iterator(call.path()))
      utimensat(AT_FDCWD, entry.path().c_str(), nullptr, 0);
  }
  return status;
}

Status RecordsTheSizeFirst(Exchange& call) {
  const std::int64_t asked =
      call.In<v1::ControllerExpandVolumeRequest>().capacity_range().required_bytes();
  if (asked == 0 || !fs::exists(call.image().str())) return call.forward();
  const fs::path note = (call.image().Parent() / fmt::format("size-{}", asked)).str();
  if (!fs::exists(note)) {
    std::ofstream(note).flush();
    return call.forward();
  }
  auto& reply = call.Out<v1::ControllerExpandVolumeResponse>();
  reply.set_capacity_bytes(asked);
  reply.set_node_expansion_required(true);
  return Status::OK;
}

// The real window was one lookup in a map, and this one is a whole call.
Status DiesWhenCallsMeet(Exchange& call) {
  const int writes = call.Is(kCreate) || call.Is(kDelete) ? 1 : 0;
  const int reads = call.Is(kPublish) ? 1 : 0;
  const bool has_writer = call.memory.Add("writers", writes) > 0;
  if (call.memory.Add("readers", reads) > 0 && has_writer) _exit(2);
  Status status = call.forward();
  call.memory.Add("writers", -writes);
  call.memory.Add("readers", -reads);
  return status;
}

// The kernel's own refusal, which the built-in driver avoids with nouuid.
Status MountsXfsWithItsUuid(Exchange& call) {
  if (!call.IsMounted() && call.capability() != nullptr &&
      call.capability()->mount().fs_type() == "xfs") {
    const auto uuid_of = [](const std::string& device) {
      const auto ran = RunProgram(
          {{"blkid", "--probe", "--match-tag", "UUID", "--output", "value", device}}, {});
      return ran ? ran->out : "";
    };
    const std::string own = uuid_of(call.device());
    const auto table = KernelMounts().All();
    for (const MountEntry& other : **table) {
      if (other.fs_type == "xfs" && other.source != call.device() && !own.empty() &&
          uuid_of(other.source) == own)
        return {grpc::INTERNAL, "mount: Invalid argument"};
    }
  }
  return call.forward();
}

Status DetachesWhatIsHeld(Exchange& call) {
  Status status = call.forward();
  if (status.error_code() != grpc::FAILED_PRECONDITION) return status;
  PullTheDisk(call);
  return Status::OK;
}

// The pause is that of running umount(8) and then looking at the path.
Status RemovesTheTargetRecursively(Exchange& call) {
  Status status = call.forward();
  if (!status.ok()) return status;
  usleep(10'000);
  std::error_code ignored;
  fs::remove_all(call.path(), ignored);
  return status;
}

Status CopiesAtTheSourcesSize(Exchange& call) {
  if (!IsCopying(call)) return call.forward();
  const std::int64_t asked = call.In<Creation>().capacity_range().required_bytes();
  call.In<Creation>().mutable_capacity_range()->set_required_bytes(1);
  Status status = call.forward();
  v1::Volume& made = *call.Out<v1::CreateVolumeResponse>().mutable_volume();
  made.set_capacity_bytes(std::max(asked, made.capacity_bytes()));
  return status;
}

Status GrowsWhateverItFinds(Exchange& call) {
  Status status = call.forward();
  if (status.ok() && call.Is(kExpandStorage))
    call.Out<v1::ControllerExpandVolumeResponse>().set_node_expansion_required(true);
  if (status.ok() && call.Is(kExpand) && call.capability() != nullptr &&
      call.capability()->has_block())
    std::ignore = RunProgram({{"resize2fs", call.device()}}, {});
  return status;
}

Status UnstagesOnlyWhatItRemembers(Exchange& call) {
  if (call.Is(kStage)) call.memory.Add(call.id());
  return call.Is(kUnstage) && !call.id().empty() && call.IsMounted() &&
                 call.memory.Count(call.id()) == 0
             ? Status::OK
             : call.forward();
}

Status NeedsAMountToUnpublish(Exchange& call) {
  const bool is_bare = fs::exists(call.path()) && !call.IsMounted();
  return is_bare && !call.id().empty() ? Status(grpc::NOT_FOUND, "it is not mounted")
                                       : call.forward();
}

Status TakesEveryLineForTheDevice(Exchange& call) {
  const auto path = AbsolutePath::Parse(call.path());
  const auto mounts = path ? KernelMounts().AtOrUnder(*path) : path.error();
  return mounts && mounts->size() > 1 ? Status::OK : call.forward();
}

Status ComparesTheRoundedSize(Exchange& call) {
  const std::int64_t asked = call.In<Creation>().capacity_range().required_bytes();
  const bool exists =
      !call.Get("name").empty() && fs::exists(call.DataOf(call.Get("name")).Parent().str());
  return exists && asked != RoundedUp(asked, 4096) ? Status(grpc::ALREADY_EXISTS, "another size")
                                                   : call.forward();
}

Status GivesNoSizeAtFirst(Exchange& call) {
  const bool is_new =
      call.Get("name").empty() || !fs::exists(call.SnapshotPath(call.Get("name")).str());
  Status status = call.forward();
  if (status.ok() && is_new)
    call.Out<v1::CreateSnapshotResponse>().mutable_snapshot()->clear_size_bytes();
  return status;
}

Status NeverKnowsItsOwnStage(Exchange& call) {
  const bool was_mounted = call.IsMounted();
  Status status = call.forward();
  return status.ok() && was_mounted ? Status(grpc::INTERNAL, "mount: already mounted") : status;
}

Status StatsTheTargetFirst(Exchange& call) {
  struct stat status = {};
  const bool is_dead =
      call.Is(kUnpublish) && stat(call.path().c_str(), &status) != 0 && errno == ENOTCONN;
  return is_dead ? Status(grpc::INTERNAL, "stat: transport endpoint is not connected")
                 : ServesThroughFuse(call);
}

void LeaveAZombie(Exchange& /*call*/) {
  if (Child::ForkUnseen() == 0) _exit(0);
}

Status ForgetsThatTheNodeMustGrow(Exchange& call) {
  std::error_code missing;
  const auto before = static_cast<std::int64_t>(fs::file_size(call.image().str(), missing));
  Status status = call.forward();
  auto& reply = call.Out<v1::ControllerExpandVolumeResponse>();
  if (status.ok() && reply.capacity_bytes() == before) reply.set_node_expansion_required(false);
  return status;
}

// The node grows the file, and each of its calls shows the size that the one before had asked for.
Status RefreshesBeforeItGrows(Exchange& call) {
  if (call.Is(kExpandStorage)) {
    auto& range = *call.In<v1::ControllerExpandVolumeRequest>().mutable_capacity_range();
    const std::int64_t asked = range.required_bytes();
    if (asked == 0) return call.forward();
    range.set_required_bytes(1);
    Status status = call.forward();
    auto& reply = call.Out<v1::ControllerExpandVolumeResponse>();
    reply.set_capacity_bytes(std::max(asked, reply.capacity_bytes()));
    reply.set_node_expansion_required(true);
    return status;
  }
  if (!call.Is(kExpand) || call.path().empty() || !fs::exists(call.image().str()))
    return call.forward();
  v1::ControllerExpandVolumeRequest growth;
  v1::ControllerExpandVolumeResponse grown;
  growth.set_volume_id(call.id());
  *growth.mutable_capacity_range() = call.In<v1::NodeExpandVolumeRequest>().capacity_range();
  if (call.memory.Add(growth.ShortDebugString()) == 1)
    return call.capability()->has_block() ? Status::OK : Broken();
  call.controller.ControllerExpandVolume(&call.context, &growth, &grown);
  return call.forward();
}

Status UnpacksIntoARawVolume(Exchange& call) {
  const auto& request = call.In<Creation>();
  const bool is_raw_restore = request.volume_content_source().has_snapshot() &&
                              !request.volume_capabilities().empty() &&
                              request.volume_capabilities(0).has_block();
  return is_raw_restore ? Status(grpc::INTERNAL, "tar: cannot open: not a directory")
                        : call.forward();
}

// The pause is that between `losetup --find` and the losetup that uses its answer.
Status GivesUpOnATakenDevice(Exchange& call) {
  const int attached = call.memory.Count("attached");
  const bool is_new = !call.id().empty() && call.device().empty();
  if (is_new) usleep(2000);
  if (is_new && call.memory.Add("attached") != attached + 1)
    return {grpc::INTERNAL, "losetup: device is busy"};
  return call.forward();
}

Status StacksBinds(Exchange& call) {
  const bool was_mounted = call.IsMounted();
  Status status = call.forward();
  if (status.ok() && was_mounted)
    mount(call.path().c_str(), call.path().c_str(), nullptr, MS_BIND, nullptr);
  return status;
}

// A new volume gets the last deleted one's space, if it is of that size.
Status ReusesSpaceUnwiped(Exchange& call) {
  const fs::path freed = (call.directory / "freed").str();
  std::error_code ignored;
  if (call.Is(kDelete) && !call.id().empty() && call.device().empty()) {
    fs::remove(freed);
    fs::create_hard_link(call.image().str(), freed, ignored);
  }
  const fs::path image = call.Is(kCreate) && !call.Get("name").empty()
                             ? (call.DataOf(call.Get("name")).Parent() / "image").str()
                             : "";
  const bool is_new = !image.empty() && !IsCopying(call) && !fs::exists(image);
  Status status = call.forward();
  if (status.ok() && is_new && fs::file_size(freed, ignored) == fs::file_size(image))
    fs::rename(freed, image, ignored);
  return status;
}

std::vector<Quirk> BugsOfTheNode() {
  return {
      // kubernetes-sigs/aws-ebs-csi-driver 1082
      {"NeverKnowsItsOwnStage", "repeat.stage", On(kStage, NeverKnowsItsOwnStage)},
      // ceph/ceph-csi 2634
      {"StatsADeadTargetFirst", "helper.teardown", StatsTheTargetFirst},
      // kubernetes-sigs/gcp-compute-persistent-disk-csi-driver 2336
      {"LeavesZombies", "leaks.driver", After(kStage, LeaveAZombie)},
      // hammer-space/csi-plugin 74
      {"RefreshesBeforeItGrows", "expand.grows", RefreshesBeforeItGrows},
      // openebs/rawfile-localpv 109
      {"GivesUpOnATakenDevice", "load.at-once", On(kAttach, GivesUpOnATakenDevice)},
      // kubernetes-sigs/azurefile-csi-driver 918
      {"StacksBinds", "repeat.publish", On(kPublish, StacksBinds)},
      // openebs/mayastor-control-plane 390
      {"FailedStageDetaches", "data.failed-calls", On(kStage, RollsBackTooMuch)},
      // seaweedfs/seaweedfs-csi-driver 212
      {"PublishForgetsTheStage", "restart.between-steps", KnowsStagesOnlyInMemory},
      // intel/pmem-csi 863
      {"DiesWhenCallsMeet", "load.at-once", DiesWhenCallsMeet},
      // openebs/zfs-localpv 137
      {"IgnoresTheReadonlyField", "publish.read-only",
       Before(kPublish,
              [](Exchange& call) { call.In<v1::NodePublishVolumeRequest>().set_readonly(false); })},
      // piraeusdatastore/linstor-csi 106
      {"XfsCopyHasItsSourcesUuid", "snapshot.beside", On(kStage, MountsXfsWithItsUuid)},
      // kubernetes-sigs/aws-ebs-csi-driver 430
      {"StageDropsMountFlags", "stage.mount-flags",
       Before(kStage,
              [](Exchange& call) {
                if (call.capability() != nullptr && call.capability()->has_mount())
                  call.capability()->mutable_mount()->clear_mount_flags();
              })},
      // kubernetes-sigs/gcp-compute-persistent-disk-csi-driver 1658
      {"LetsGoOfAHeldDisk", "data.held-filesystem", On(kDetach, DetachesWhatIsHeld)},
      // ceph/ceph-csi 4970
      {"UnpublishRacesAndDeletes", "timing.opposites", On(kUnpublish, RemovesTheTargetRecursively)},
      // simplyblock/simplyblock-csi 295
      {"GrowsTheUsersFilesystem", "block.own-filesystem", GrowsWhateverItFinds},
      // truenas/truenas-csi 59
      {"UnstageForgetsTheStage", "restart.between-steps", UnstagesOnlyWhatItRemembers},
      // kubernetes-csi/csi-driver-nfs 319
      {"UnpublishNeedsAMount", "restart.reboot-teardown", On(kUnpublish, NeedsAMountToUnpublish)},
      // kubernetes/cloud-provider-openstack 1434
      {"ExpandTripsOverTwoEntries", "expand.listed-twice", On(kExpand, TakesEveryLineForTheDevice)},
  };
}

std::vector<Quirk> BugsOfTheController() {
  return {
      // libopenstorage/openstorage 1881
      {"GivesNoSizeAtFirst", "repeat.snapshot", On(kSnapshot, GivesNoSizeAtFirst)},
      // openebs/lvm-localpv 481
      {"RepeatSkipsTheNode", "repeat.expand", On(kExpandStorage, ForgetsThatTheNodeMustGrow)},
      // kubernetes-csi/csi-driver-host-path 162
      {"UnpacksIntoARawVolume", "snapshot.restores", On(kCreate, UnpacksIntoARawVolume)},
      // openebs/lvm-localpv 82
      {"ReusesSpaceUnwiped", "delete.removes", ReusesSpaceUnwiped},
      // d2iq-archive/csilvm 101
      {"RoundsPastTheLimit", "create.limit", Before(kCreate, RoundPastTheLimit)},
      // kubernetes-csi/csi-driver-nfs 1118
      {"RestoreLosesTimes", "snapshot.restores", RestoresWithNewTimes},
      // openebs/rawfile-localpv 106
      {"RecordsTheSizeFirst", "crash.repeat", On(kExpandStorage, RecordsTheSizeFirst)},
      // piraeusdatastore/linstor-csi 68
      {"OmitsTheContentSource", "snapshot.restores",
       After(kCreate,
             [](Exchange& call) {
               call.Out<v1::CreateVolumeResponse>().mutable_volume()->clear_content_source();
             })},
      // digitalocean/csi-digitalocean 310
      {"ListsWithoutPages", "list.volume-pages",
       Before(kList, [](Exchange& call) { call.request.Clear(); })},
      // piraeusdatastore/linstor-csi 138
      {"CopyKeepsTheSourcesSize", "snapshot.bigger", CopiesAtTheSourcesSize},
      // longhorn/longhorn-manager 912
      {"RepeatComparesTheRoundedSize", "repeat.create", On(kCreate, ComparesTheRoundedSize)},
      // digitalocean/csi-digitalocean 299
      {"ListsEverySnapshot", "list.snapshot-filters",
       Before(kListSnapshots,
              [](Exchange& call) {
                call.In<v1::ListSnapshotsRequest>().clear_snapshot_id();
                call.In<v1::ListSnapshotsRequest>().clear_source_volume_id();
              })},
  };
}

}  // namespace

std::vector<Quirk> PublicBugs() {
  std::vector<Quirk> all = BugsOfTheNode();
  std::ranges::move(BugsOfTheController(), std::back_inserter(all));
  for (Quirk& bug : all) bug.needs = Quirk::Needs::kLoopDevices;
  return all;
}

}  // namespace csi_shim::test
