#include "kubelet/fake_runtime.h"

#include <grpcpp/server_builder.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <mutex>

#include "runtime.grpc.pb.h"

namespace csi_shim::test {
namespace {

namespace cri = runtime::v1;
using Context = grpc::ServerContext;

std::int64_t Now() { return std::chrono::system_clock::now().time_since_epoch().count(); }

void List(const auto& items, const auto& filter, auto& reply) {
  for (const auto& [id, item] : items) {
    const auto has_label = [&labels = item.labels()](const std::string& label) {
      return std::find(labels.begin(), labels.end(), label) != labels.end();
    };
    if ((filter.id().empty() || filter.id() == id) &&
        (!filter.has_state() || filter.state().state() == item.state()) &&
        std::all_of(filter.labels().begin(), filter.labels().end(), has_label)) {
      *reply.add_items() = item;
    }
  }
}

class Runtime final : public cri::RuntimeService::Service {
  grpc::Status Version(Context*, const cri::Nothing*, cri::Versions* reply) override {
    reply->set_version("0.1.0");
    reply->set_runtime_name("fake");
    reply->set_runtime_version("1.0.0");
    reply->set_runtime_api_version("v1");
    return {};
  }

  grpc::Status Status(Context*, const cri::Nothing*, cri::Readiness* reply) override {
    for (const char* type : {"RuntimeReady", "NetworkReady"}) {
      auto& condition = *reply->mutable_status()->add_conditions();
      condition.set_type(type);
      condition.set_status(true);
    }
    return {};
  }

  grpc::Status RunPodSandbox(Context*, const cri::NewSandbox* request, cri::Id* reply) override {
    Add(sandboxes_, request->config(), *reply, [](auto&) {});
    return {};
  }

  grpc::Status CreateContainer(Context*, const cri::NewContainer* request,
                               cri::Id* reply) override {
    Add(containers_, request->config(), *reply, [&](auto& container) {
      container.set_sandbox_id(request->sandbox_id());
      container.set_image(request->config().image());
      container.set_image_ref("image");
    });
    return {};
  }

  grpc::Status StopPodSandbox(Context*, const cri::Id* id, cri::Nothing*) override {
    return With(sandboxes_, *id, [](auto& sandbox) { sandbox.set_state(1); });
  }

  grpc::Status StartContainer(Context*, const cri::Id* id, cri::Nothing*) override {
    return With(containers_, *id, [](auto& container) { container.set_state(1); });
  }

  grpc::Status StopContainer(Context*, const cri::Id* id, cri::Nothing*) override {
    return With(containers_, *id, [](auto& container) { container.set_state(2); });
  }

  grpc::Status RemovePodSandbox(Context*, const cri::Id* id, cri::Nothing*) override {
    return With(sandboxes_, *id, [&](auto&) { sandboxes_.erase(id->id()); });
  }

  grpc::Status RemoveContainer(Context*, const cri::Id* id, cri::Nothing*) override {
    return With(containers_, *id, [&](auto&) { containers_.erase(id->id()); });
  }

  grpc::Status PodSandboxStatus(Context*, const cri::Id* id, cri::SandboxReport* reply) override {
    return With(sandboxes_, *id, [&](const auto& sandbox) {
      Describe(sandbox, *reply->mutable_status());
      reply->mutable_status()->mutable_address()->set_id("192.0.2.1");
    });
  }

  grpc::Status ContainerStatus(Context*, const cri::Id* id, cri::ContainerReport* reply) override {
    return With(containers_, *id, [&](const auto& container) {
      auto& status = *reply->mutable_status();
      Describe(container, status);
      status.set_started_at(container.created_at());
      if (container.state() == 2) status.set_finished_at(container.created_at());
      status.set_image(container.image());
      status.set_image_ref(container.image_ref());
      *status.mutable_labels() = container.labels();
      *status.mutable_annotations() = container.annotations();
    });
  }

  grpc::Status ListPodSandbox(Context*, const cri::SandboxQuery* query,
                              cri::Sandboxes* reply) override {
    const std::lock_guard lock(mutex_);
    List(sandboxes_, query->filter(), *reply);
    return {};
  }

  grpc::Status ListContainers(Context*, const cri::ContainerQuery* query,
                              cri::Containers* reply) override {
    const std::lock_guard lock(mutex_);
    List(containers_, query->filter(), *reply);
    return {};
  }

  static void Describe(const auto& item, auto& status) {
    status.set_id(item.id());
    status.set_metadata(item.metadata());
    status.set_state(item.state());
    status.set_created_at(item.created_at());
  }

  void Add(auto& items, const auto& config, cri::Id& id, const auto& complete) {
    const std::lock_guard lock(mutex_);
    id.set_id(std::to_string(++last_id_));
    auto& item = items[id.id()];
    item.set_id(id.id());
    item.set_metadata(config.metadata());
    item.set_created_at(Now());
    *item.mutable_labels() = config.labels();
    *item.mutable_annotations() = config.annotations();
    complete(item);
  }

  grpc::Status With(auto& items, const cri::Id& id, const auto& act) {
    const std::lock_guard lock(mutex_);
    const auto found = items.find(id.id());
    if (found == items.end()) return {grpc::NOT_FOUND, "not found"};
    act(found->second);
    return {};
  }

  std::mutex mutex_;
  int last_id_ = 0;
  std::map<std::string, cri::Sandboxes::Sandbox> sandboxes_;
  std::map<std::string, cri::Containers::Container> containers_;
};

class Images final : public cri::ImageService::Service {
 public:
  explicit Images(AbsolutePath directory) : directory_(std::move(directory)) {}

 private:
  grpc::Status ListImages(Context*, const cri::Nothing*, cri::Nothing*) override { return {}; }

  grpc::Status ImageStatus(Context*, const cri::Nothing*, cri::ImageReport* reply) override {
    reply->mutable_image()->set_id("image");
    reply->mutable_image()->set_size(1);
    return {};
  }

  grpc::Status ImageFsInfo(Context*, const cri::Nothing*, cri::ImageDisk* reply) override {
    reply->mutable_usage()->set_timestamp(Now());
    reply->mutable_usage()->mutable_mount_point()->set_id(directory_.str());
    return {};
  }

  AbsolutePath directory_;
};

}  // namespace

struct FakeRuntime::Server {
  explicit Server(const AbsolutePath& socket) : images(socket.Parent()) {
    grpc::ServerBuilder builder;
    builder.AddListeningPort("unix:" + socket.str(), grpc::InsecureServerCredentials());
    server = builder.RegisterService(&runtime).RegisterService(&images).BuildAndStart();
  }

  Runtime runtime;
  Images images;
  std::unique_ptr<grpc::Server> server;
};

FakeRuntime::FakeRuntime(const AbsolutePath& socket) : server_(std::make_unique<Server>(socket)) {}

FakeRuntime::~FakeRuntime() { server_->server->Shutdown(std::chrono::system_clock::now()); }

}  // namespace csi_shim::test
