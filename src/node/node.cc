#include "csi_shim/node.h"

#include "mounter/admission.h"
#include "mounter/inventory.h"
#include "node/engine.h"
#include "node/user_input.h"

namespace csi_shim {

struct Node::Impl {
  std::unique_ptr<Engine> engine;
  bool ignore_kubelet = false;
  std::map<std::string, Endpoints> drivers;

  const Mounter& mounter() const { return engine->mounter(); }

  // With a volume, its driver's endpoints are asked for by name, so that records keep them both.
  Result<Operation> Begin(const Call& call, const VolumeId& volume = {}) const {
    if (!ignore_kubelet) CSI_TRY(engine->CheckNoKubeletRuns());
    const auto configured = drivers.find(FullDriverName(volume.driver));
    return Operation{call, configured == drivers.end() ? Endpoints() : configured->second};
  }
};

namespace {

VolumeId WithFullName(const VolumeId& volume) {
  return {FullDriverName(volume.driver), volume.handle};
}

Result<void> WithoutOutcome(const Result<Outcome>& outcome) {
  if (outcome) return {};
  return outcome.error();
}

}  // namespace

Node::Node(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Node::Node(Node&& other) noexcept = default;
Node& Node::operator=(Node&& other) noexcept = default;
Node::~Node() = default;

Result<Node> Node::Open(const NodeOptions& options) {
  EngineOptions wiring = {.secrets = options.secrets};
  for (const auto& [name, endpoints] : options.drivers) {
    CSI_TRY(CheckDriverName(name));
    wiring.drivers.configured[FullDriverName(name)] = CSI_TRY(Normalize(endpoints));
  }
  if (!options.flex_directory.empty()) {
    const AbsolutePath directory = CSI_TRY(FlexDirectoryOf(options.flex_directory));
    wiring.flex_drivers = std::make_shared<flex::OnDemandCatalog>(directory);
  }
  if (const auto listener = options.listener) {
    wiring.hooks.on_in_use = [listener](const VolumeId& volume, const VolumeState&) {
      return listener->OnInUse(volume);
    };
    wiring.hooks.on_free = [listener](const VolumeId& volume, const VolumeState&) {
      listener->OnFree(volume);
    };
  }
  auto engine = CSI_TRY(Engine::Open(options.root, wiring));
  return Node(std::make_unique<Impl>(
      Impl{std::move(engine), options.ignore_kubelet, wiring.drivers.configured}));
}

Result<std::string> Node::MountDevice(const VolumeId& volume, const VolumeOptions& options,
                                      const Call& call) const {
  const VolumeOptions normalized = CSI_TRY(Normalize(options));
  const Operation operation = CSI_TRY(impl_->Begin(call, volume));
  const Outcome outcome =
      CSI_TRY(impl_->mounter().Stage(WithFullName(volume), normalized, operation));
  return outcome.staging_path.value().str();
}

Result<void> Node::UnmountDevice(const std::string& staging_path, const Call& call) const {
  const AbsolutePath path = CSI_TRY(impl_->engine->ResolveStagingPath(staging_path));
  const Operation operation = CSI_TRY(impl_->Begin(call));
  return WithoutOutcome(impl_->mounter().UnstagePath(path, operation));
}

Result<std::string> Node::StagingPath(const VolumeId& volume) const {
  const VolumeKey key = CSI_TRY(VolumeKey::Of(WithFullName(volume)));
  return impl_->engine->layout().StagingPath(key).str();
}

Result<void> Node::Mount(const VolumeId& volume, const std::string& target,
                         const VolumeOptions& options, const TargetOptions& target_options,
                         const Call& call) const {
  MountRequest request = {.volume = WithFullName(volume), .target_options = target_options};
  request.target = CSI_TRY(ResolveTarget(impl_->engine->root(), target));
  request.options = CSI_TRY(Normalize(options));
  const Operation operation = CSI_TRY(impl_->Begin(call, volume));
  return WithoutOutcome(impl_->mounter().Mount(request, operation));
}

Result<void> Node::Unmount(const std::string& target, const Call& call) const {
  const AbsolutePath path = CSI_TRY(ResolveTarget(impl_->engine->root(), target));
  const Operation operation = CSI_TRY(impl_->Begin(call));
  return WithoutOutcome(impl_->mounter().Unmount(path, operation));
}

Result<void> Node::Attach(const VolumeId& volume, const VolumeOptions& options,
                          const Call& call) const {
  const VolumeOptions normalized = CSI_TRY(Normalize(options));
  const Operation operation = CSI_TRY(impl_->Begin(call, volume));
  return WithoutOutcome(
      impl_->mounter().Attach(WithFullName(volume), normalized, /*read_only=*/false, operation));
}

Result<void> Node::Detach(const VolumeId& volume, const Call& call) const {
  const Operation operation = CSI_TRY(impl_->Begin(call));
  return WithoutOutcome(impl_->mounter().Detach(WithFullName(volume), operation));
}

Result<InUseReport> Node::VolumesInUse() const {
  return ReportInUse(CSI_TRY(ListVolumes(impl_->engine->parts())));
}

}  // namespace csi_shim
