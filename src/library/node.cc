#include "csi_shim/node.h"

#include <algorithm>

#include "base/log.h"
#include "library/engine.h"
#include "library/user_input.h"
#include "library/volume_info.h"
#include "model/options.h"
#include "mounter/admission.h"
#include "mounter/inventory.h"
#include "mounter/root_view.h"
#include "mounter/snapshots.h"
#include "store/volume_reader.h"

namespace csi_shim {

namespace {

VolumeId WithFullName(const VolumeId& volume) {
  return {FullDriverName(volume.driver), volume.handle};
}

Result<void> LogNotes(const Result<Outcome>& outcome) {
  if (!outcome) return outcome.error();
  for (const std::string& note : outcome->notes) Log(LogLevel::kWarning, "{}", note);
  return {};
}

}  // namespace

struct Node::Impl {
  std::unique_ptr<Engine> engine;
  NodeOptions options;
  std::map<std::string, Endpoints> drivers;  // Normalized.

  const Mounter& mounter() const { return engine->mounter(); }

  // With a volume, its driver's endpoints are asked for by name, so that records keep them both.
  Operation OperationFor(const Call& call, const VolumeId& volume) const {
    const auto configured = drivers.find(FullDriverName(volume.driver));
    return {.call = call,
            .endpoints = configured == drivers.end() ? Endpoints() : configured->second,
            .owner = options.owner};
  }

  template <typename Work>
  std::invoke_result_t<Work, Operation> Change(const Call& call, const VolumeId& volume,
                                               const Work& work) const {
    const LogRedirection redirection(options.log);
    if (!options.ignore_kubelet) CSI_TRY(engine->CheckNoKubeletRuns());
    return work(OperationFor(call, volume));
  }

  Result<void> AddTarget(decltype(&Mounter::Mount) add, const VolumeId& volume,
                         const std::string& target, const VolumeOptions& asked,
                         const TargetOptions& target_options, const Call& call) const {
    MountRequest request = {.volume = WithFullName(volume)};
    request.target = CSI_TRY(ResolveTarget(engine->root(), target));
    request.options = CSI_TRY(Normalize(asked));
    request.target_options = CSI_TRY(Normalize(target_options));
    return Change(call, volume, [&](const Operation& operation) {
      return LogNotes((mounter().*add)(request, operation));
    });
  }

  Result<CreatedVolume> Create(const SourceNames& source, const std::string& name,
                               StorageRequest storage, const VolumeOptions& asked,
                               const Call& call) const {
    const VolumeOptions normalized = CSI_TRY(Normalize(asked));
    const VolumeId named = {source.driver.value(), name};
    return Change(call, named, [&](const Operation& operation) -> Result<CreatedVolume> {
      CSI_TRY(ResolveSource(engine->parts(), source, storage));
      const NewVolume made = CSI_TRY(mounter().Create(named, storage, normalized, operation));
      return CreatedVolume{{named.driver, made.handle}, made.bytes};
    });
  }

  Result<void> RemoveTarget(decltype(&Mounter::Unmount) remove, const std::string& target,
                            const Call& call) const {
    const AbsolutePath path = CSI_TRY(ResolveTarget(engine->root(), target));
    return Change(call, {}, [&](const Operation& operation) {
      return LogNotes((mounter().*remove)(path, operation));
    });
  }
};

Node::Node(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Node::Node(Node&& other) noexcept = default;
Node& Node::operator=(Node&& other) noexcept = default;
Node::~Node() = default;

Result<Node> Node::Open(const NodeOptions& options) {
  CSI_TRY(CheckManualOwner(options.owner));
  EngineOptions wiring = {.secrets = options.secrets, .publish_secrets = options.publish_secrets};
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
  return Node(std::make_unique<Impl>(Impl{std::move(engine), options, wiring.drivers.configured}));
}

Result<std::string> Node::MountDevice(const VolumeId& volume, const VolumeOptions& options,
                                      const Call& call) const {
  const VolumeOptions normalized = CSI_TRY(Normalize(options));
  return impl_->Change(call, volume, [&](const Operation& operation) -> Result<std::string> {
    const auto outcome = impl_->mounter().Stage(WithFullName(volume), normalized, operation);
    CSI_TRY(LogNotes(outcome));
    return outcome->staging_path.value().str();
  });
}

Result<void> Node::UnmountDevice(const std::string& staging_path, const Call& call) const {
  const AbsolutePath path = CSI_TRY(impl_->engine->ResolveStagingPath(staging_path));
  return impl_->Change(call, {}, [&](const Operation& operation) {
    return LogNotes(impl_->mounter().UnstagePath(path, operation));
  });
}

Result<std::string> Node::StagingPath(const VolumeId& volume) const {
  const VolumeKey key = CSI_TRY(VolumeKey::Of(WithFullName(volume)));
  return impl_->engine->layout().StagingPath(key).str();
}

Result<void> Node::Mount(const VolumeId& volume, const std::string& target,
                         const VolumeOptions& options, const TargetOptions& target_options,
                         const Call& call) const {
  return impl_->AddTarget(&Mounter::Mount, volume, target, options, target_options, call);
}

Result<void> Node::Unmount(const std::string& target, const Call& call) const {
  return impl_->RemoveTarget(&Mounter::Unmount, target, call);
}

Result<void> Node::Publish(const VolumeId& volume, const std::string& target,
                           const VolumeOptions& options, const TargetOptions& target_options,
                           const Call& call) const {
  return impl_->AddTarget(&Mounter::Publish, volume, target, options, target_options, call);
}

Result<void> Node::Unpublish(const std::string& target, const Call& call) const {
  return impl_->RemoveTarget(&Mounter::Unpublish, target, call);
}

Result<void> Node::Attach(const VolumeId& volume, const VolumeOptions& options,
                          const Call& call) const {
  const VolumeOptions normalized = CSI_TRY(Normalize(options));
  return impl_->Change(call, volume, [&](const Operation& operation) {
    return LogNotes(
        impl_->mounter().Attach(WithFullName(volume), normalized, /*read_only=*/false, operation));
  });
}

Result<void> Node::Detach(const VolumeId& volume, const Call& call) const {
  return impl_->Change(call, {}, [&](const Operation& operation) {
    return LogNotes(impl_->mounter().Detach(WithFullName(volume), operation));
  });
}

Result<CreatedVolume> Node::Create(const std::string& driver, const std::string& name,
                                   std::optional<std::int64_t> bytes, const StringMap& parameters,
                                   const VolumeOptions& options, const Call& call) const {
  return impl_->Create({FullDriverName(driver)}, name, {bytes, parameters}, options, call);
}

Result<CreatedVolume> Node::Clone(const VolumeId& source, const std::string& name,
                                  std::optional<std::int64_t> bytes, const StringMap& parameters,
                                  const VolumeOptions& options, const Call& call) const {
  return impl_->Create({.driver = FullDriverName(source.driver), .volume = source.handle}, name,
                       {bytes, parameters}, options, call);
}

Result<CreatedVolume> Node::Restore(const std::string& driver, const std::string& snapshot,
                                    const std::string& name, std::optional<std::int64_t> bytes,
                                    const StringMap& parameters, const VolumeOptions& options,
                                    const Call& call) const {
  return impl_->Create({.driver = FullDriverName(driver), .snapshot = snapshot}, name,
                       {bytes, parameters}, options, call);
}

Result<SnapshotInfo> Node::CreateSnapshot(const VolumeId& volume, const std::string& name,
                                          const StringMap& parameters, const VolumeOptions& options,
                                          const Call& call) const {
  const VolumeOptions normalized = CSI_TRY(Normalize(options));
  return impl_->Change(call, volume, [&](const Operation& operation) {
    return TakeSnapshot(impl_->engine->parts(), WithFullName(volume), name, parameters, normalized,
                        operation);
  });
}

Result<void> Node::DeleteSnapshot(const std::string& driver, const std::string& snapshot,
                                  const VolumeOptions& options, const Call& call) const {
  const VolumeOptions normalized = CSI_TRY(Normalize(options));
  return impl_->Change(call, {driver}, [&](const Operation& operation) -> Result<void> {
    CSI_TRY(csi_shim::DeleteSnapshot(impl_->engine->parts(), FullDriverName(driver), snapshot,
                                     normalized, operation));
    return {};
  });
}

Result<std::vector<SnapshotInfo>> Node::ListSnapshots() const {
  const LogRedirection redirection(impl_->options.log);
  return csi_shim::ListSnapshots(impl_->engine->parts(), std::nullopt, "");
}

Result<void> Node::Protect(const VolumeId& volume, bool is_protected, const Call& call) const {
  return impl_->Change(call, volume, [&](const Operation& operation) {
    return impl_->mounter().Protect(WithFullName(volume), is_protected, operation);
  });
}

Result<void> Node::Delete(const VolumeId& volume, const VolumeOptions& options,
                          const Call& call) const {
  const VolumeOptions normalized = CSI_TRY(Normalize(options));
  return impl_->Change(call, volume, [&](const Operation& operation) {
    return impl_->mounter().Delete(WithFullName(volume), normalized, operation);
  });
}

Result<ExpandOutcome> Node::Expand(const VolumeId& volume, std::int64_t bytes,
                                   const VolumeOptions& options, const Call& call) const {
  const VolumeOptions normalized = CSI_TRY(Normalize(options));
  return impl_->Change(call, volume, [&](const Operation& operation) {
    return impl_->mounter().Expand(WithFullName(volume), bytes, normalized, operation);
  });
}

Result<VolumeStats> Node::Stats(const VolumeId& volume, const Call& call) const {
  const LogRedirection redirection(impl_->options.log);
  return impl_->mounter().Stats(WithFullName(volume), impl_->OperationFor(call, volume));
}

Result<InUseReport> Node::VolumesInUse() const {
  CSI_TRY(CheckRootIsUncovered(impl_->engine->parts()));
  return ReportInUse(CSI_TRY(ListVolumes(impl_->engine->parts())));
}

Result<std::vector<VolumeInfo>> Node::List() const {
  const std::vector<VolumeStatus> present = CSI_TRY(ListVolumes(impl_->engine->parts()));
  std::vector<VolumeInfo> volumes;
  std::ranges::transform(present, std::back_inserter(volumes), InfoOfVolume);
  return volumes;
}

Result<VolumeInfo> Node::Inspect(const VolumeId& volume) const {
  const MounterParts& parts = impl_->engine->parts();
  const VolumeKey key = CSI_TRY(VolumeKey::Of(WithFullName(volume)));
  CSI_TRY(parts.root.CheckFormat());
  VolumeInfo info = InfoOfVolume(StatusOf(parts, CSI_TRY(ReadVolume(parts.root, key))));
  info.volume = WithFullName(volume);
  return info;
}

}  // namespace csi_shim
