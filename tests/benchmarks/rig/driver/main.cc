// bench-driver SOCKET NAME idle|mount|hang [REGISTRY]: a CSI driver that does as little as it can,
// in a process of its own so that its time is not counted as ours. One that registers prints when
// it publishes and unstages, in seconds of the steady clock.
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <span>

#include "csi.grpc.pb.h"
#include "csi/socket_server.h"
#include "registration.grpc.pb.h"

namespace csi_shim::test {
namespace {

namespace v1 = csi::v1;

grpc::Status StatusOf(int result) {
  return result == 0 ? grpc::Status::OK
                     : grpc::Status(grpc::INTERNAL, std::generic_category().message(errno));
}

class Identity final : public v1::Identity::Service {
 public:
  explicit Identity(std::string name) : name_(std::move(name)) {}

  grpc::Status GetPluginInfo(grpc::ServerContext*, const v1::GetPluginInfoRequest*,
                             v1::GetPluginInfoResponse* response) override {
    response->set_name(name_);
    return grpc::Status::OK;
  }

  grpc::Status GetPluginCapabilities(grpc::ServerContext*, const v1::GetPluginCapabilitiesRequest*,
                                     v1::GetPluginCapabilitiesResponse*) override {
    return grpc::Status::OK;
  }

 private:
  std::string name_;
};

class Registration final : public pluginregistration::Registration::Service {
 public:
  Registration(std::string name, std::string endpoint)
      : name_(std::move(name)), endpoint_(std::move(endpoint)) {}

  grpc::Status GetInfo(grpc::ServerContext*, const pluginregistration::InfoRequest*,
                       pluginregistration::PluginInfo* response) override {
    response->set_type("CSIPlugin");
    response->set_name(name_);
    response->set_endpoint(endpoint_);
    response->add_supported_versions("1.0.0");
    return grpc::Status::OK;
  }
  grpc::Status NotifyRegistrationStatus(grpc::ServerContext*,
                                        const pluginregistration::RegistrationStatus*,
                                        pluginregistration::RegistrationStatusResponse*) override {
    return grpc::Status::OK;
  }

 private:
  std::string name_;
  std::string endpoint_;
};

class Node final : public v1::Node::Service {
 public:
  Node(std::string_view mode, bool tells)
      : mounts_(mode == "mount"), hangs_(mode == "hang"), tells_(tells) {}

  grpc::Status NodeGetInfo(grpc::ServerContext*, const v1::NodeGetInfoRequest*,
                           v1::NodeGetInfoResponse* response) override {
    response->set_node_id("node");
    return grpc::Status::OK;
  }
  grpc::Status NodeGetCapabilities(grpc::ServerContext*, const v1::NodeGetCapabilitiesRequest*,
                                   v1::NodeGetCapabilitiesResponse* response) override {
    response->add_capabilities()->mutable_rpc()->set_type(
        v1::NodeServiceCapability::RPC::STAGE_UNSTAGE_VOLUME);
    return grpc::Status::OK;
  }

  grpc::Status NodeStageVolume(grpc::ServerContext*, const v1::NodeStageVolumeRequest* request,
                               v1::NodeStageVolumeResponse*) override {
    if (hangs_) pause();
    if (!mounts_) return grpc::Status::OK;
    return StatusOf(mount("tmpfs", request->staging_target_path().c_str(), "tmpfs", 0, nullptr));
  }

  grpc::Status NodeUnstageVolume(grpc::ServerContext*, const v1::NodeUnstageVolumeRequest* request,
                                 v1::NodeUnstageVolumeResponse*) override {
    return Telling("unstaged", Unmount(request->staging_target_path()));
  }

  grpc::Status NodePublishVolume(grpc::ServerContext*, const v1::NodePublishVolumeRequest* request,
                                 v1::NodePublishVolumeResponse*) override {
    if (!mounts_) return grpc::Status::OK;
    const char* target = request->target_path().c_str();
    mkdir(target, 0750);
    return Telling("published", StatusOf(mount(request->staging_target_path().c_str(), target, "",
                                               MS_BIND, nullptr)));
  }

  grpc::Status NodeUnpublishVolume(grpc::ServerContext*,
                                   const v1::NodeUnpublishVolumeRequest* request,
                                   v1::NodeUnpublishVolumeResponse*) override {
    return Unmount(request->target_path());
  }

 private:
  grpc::Status Unmount(const std::string& path) const {
    return mounts_ ? StatusOf(umount(path.c_str())) : grpc::Status::OK;
  }

  grpc::Status Telling(std::string_view event, grpc::Status status) const {
    if (!tells_ || !status.ok()) return status;
    const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
    fmt::print("{} {}\n", event, now.count());
    std::fflush(stdout);
    return status;
  }

  bool mounts_;
  bool hangs_;
  bool tells_;
};

int Serve(std::span<char*> words) {
  const auto socket = AbsolutePath::Parse(words.size() >= 4 ? words[1] : "");
  if (!socket) return EXIT_FAILURE;
  const auto registry = AbsolutePath::Parse(words.size() > 4 ? words[4] : "");
  Identity identity(words[2]);
  Node node(words[3], static_cast<bool>(registry));
  const auto server = SocketServer::Start(*socket, {&identity, &node});
  if (!server) return EXIT_FAILURE;
  Registration registration(words[2], socket->str());
  const auto registrar =
      registry ? SocketServer::Start(*registry / "bench.sock", {&registration}) : nullptr;
  if (!registrar) return EXIT_FAILURE;
  return pause();
}

}  // namespace
}  // namespace csi_shim::test

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  return csi_shim::test::Serve({argv, static_cast<std::size_t>(argc)});
}
