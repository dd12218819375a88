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
  return Status::OK;
}

// The real window was one lookup in a map, and this one is a whole call.
Status DiesWhenCallsMeet(Exchange& call) {
  const int writes = call.Is(kCreate) || call.Is(kDelete) ? 1 : 0;
  if (call.memory.Add("writers", writes) > 0 && call.Is(kPublish)) _exit(2);
  Status status = call.forward();
  call.memory.Add("writers", -writes);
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

std::vector<Quirk> BugsOfTheNode() {
  return {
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
