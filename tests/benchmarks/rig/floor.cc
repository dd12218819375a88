#include "benchmarks/rig/floor.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <thread>

#include "csi.grpc.pb.h"
#include "csi/channel.h"
#include "os/descriptor_io.h"
#include "store/record_codec.h"
#include "store/staging_record.h"
#include "support/expect.h"
#include "support/sandbox.h"

namespace csi_shim::test {
namespace {

void Require(int result, const AbsolutePath& path) {
  if (result != 0) throw std::runtime_error(OsError("changing", path.str()).message);
}

void SyncDirectory(const AbsolutePath& directory) {
  Require(fsync(UniqueFd(open(directory.c_str(), O_RDONLY | O_CLOEXEC)).get()), directory);
}

void PutDurably(const AbsolutePath& file, std::string_view content) {
  const std::string temporary = file.str() + ".tmp";
  const UniqueFd fd(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  Must(WriteAll(fd.get(), content, temporary));
  Require(fsync(fd.get()), file);
  Require(rename(temporary.c_str(), file.c_str()), file);
  SyncDirectory(file.Parent());
}

void Make(const AbsolutePath& directory) { Require(mkdir(directory.c_str(), 0700), directory); }
void Unmake(const AbsolutePath& directory) { Require(rmdir(directory.c_str()), directory); }
void Discard(const AbsolutePath& file) { Require(unlink(file.c_str()), file); }

// A teardown must work on a full disk, where even a rename can fail.
void MarkDurably(const AbsolutePath& file) {
  const UniqueFd fd(open(file.c_str(), O_WRONLY | O_DSYNC | O_CLOEXEC));
  Must(WriteAll(fd.get(), "-", file.str()));
}

VolumeKey KeyOf(const VolumeId& volume) { return Must(VolumeKey::Of(volume)); }

void FillCapability(csi::v1::VolumeCapability& capability) {
  capability.mutable_mount();
  capability.mutable_access_mode()->set_mode(
      csi::v1::VolumeCapability::AccessMode::SINGLE_NODE_WRITER);
}

}  // namespace

struct Floor::Link {
  using Stub = csi::v1::Node::Stub;

  template <typename Request, typename Response>
  void Send(grpc::Status (Stub::*rpc)(grpc::ClientContext*, const Request&, Response*),
            const Request& request) const {
    grpc::ClientContext context;
    Response response;
    const grpc::Status status = ((*stub).*rpc)(&context, request, &response);
    if (!status.ok()) throw std::runtime_error(status.error_message());
  }

  SocketFile socket;
  std::unique_ptr<Stub> stub = csi::v1::Node::NewStub(Dial(socket));
};

Floor::Floor(const AbsolutePath& root, const AbsolutePath& socket, const std::string& driver)
    : layout_(root), link_(std::make_unique<Link>(Link{Must(SocketFile::Open(socket))})) {
  for (const AbsolutePath& directory :
       {layout_.CsiStaging() / driver, layout_.Volumes() / driver, layout_.Wanted()}) {
    MakeDirectory(directory);
  }
}

Floor::~Floor() = default;

AbsolutePath Floor::WishOf(const DesiredMount& mount) const {
  return layout_.Wanted() / mount.request.volume.handle;
}

void Floor::Stage(const VolumeId& volume) const {
  const VolumeKey key = KeyOf(volume);
  const AbsolutePath staging = layout_.StagingPath(key);
  Make(layout_.VolumeDirectory(key));
  PutDurably(layout_.VolumeDirectory(key) / "volume", EncodeJson(StageBody{{volume}}));
  Make(staging.Parent());
  PutDurably(RecordBeside(staging), EncodeStagingRecord(volume));
  Make(staging);
  csi::v1::NodeStageVolumeRequest request;
  request.set_volume_id(volume.handle);
  request.set_staging_target_path(staging.str());
  FillCapability(*request.mutable_volume_capability());
  link_->Send(&Link::Stub::NodeStageVolume, request);
}

void Floor::CallUnstage(const VolumeId& volume) const {
  const AbsolutePath staging = layout_.StagingPath(KeyOf(volume));
  csi::v1::NodeUnstageVolumeRequest request;
  request.set_volume_id(volume.handle);
  request.set_staging_target_path(staging.str());
  link_->Send(&Link::Stub::NodeUnstageVolume, request);
  Unmake(staging);
  Discard(RecordBeside(staging));
  SyncDirectory(staging.Parent());
  Unmake(staging.Parent());
}

void Floor::Unstage(const VolumeId& volume) const {
  CallUnstage(volume);
  const AbsolutePath own = layout_.VolumeDirectory(KeyOf(volume));
  Discard(own / "volume");
  Unmake(own);
}

void Floor::Mount(const DesiredMount& mount) const {
  const VolumeId& volume = mount.request.volume;
  const VolumeKey key = KeyOf(volume);
  PutDurably(WishOf(mount), EncodeJson(mount));
  Stage(volume);
  PutDurably(layout_.VolumeDirectory(key) / "target",
             EncodeJson(TargetBody{volume, mount.request.target}));
  csi::v1::NodePublishVolumeRequest request;
  request.set_volume_id(volume.handle);
  request.set_staging_target_path(layout_.StagingPath(key).str());
  request.set_target_path(mount.request.target.str());
  FillCapability(*request.mutable_volume_capability());
  link_->Send(&Link::Stub::NodePublishVolume, request);
}

void Floor::Unmount(const DesiredMount& mount) const {
  const VolumeId& volume = mount.request.volume;
  const AbsolutePath own = layout_.VolumeDirectory(KeyOf(volume));
  MarkDurably(WishOf(mount));
  csi::v1::NodeUnpublishVolumeRequest request;
  request.set_volume_id(volume.handle);
  request.set_target_path(mount.request.target.str());
  link_->Send(&Link::Stub::NodeUnpublishVolume, request);
  MarkDurably(own / "target");
  CallUnstage(volume);
  Discard(own / "target");
  Discard(own / "volume");
  Unmake(own);
  Discard(WishOf(mount));
}

void InParallel(int threads, int count, const std::function<void(int)>& work) {
  std::atomic<int> next = 0;
  std::vector<std::jthread> workers(threads);
  for (std::jthread& worker : workers) {
    worker = std::jthread([&] {
      for (int number = next++; number < count; number = next++) work(number);
    });
  }
}

}  // namespace csi_shim::test
