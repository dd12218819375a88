// Mounter's operations that make, protect and delete storage.
#include <tuple>

#include "base/text.h"
#include "model/grpc_status.h"
#include "model/options.h"
#include "mounter/driver_health.h"
#include "mounter/mounter.h"
#include "mounter/snapshots.h"
#include "mounter/steps.h"
#include "planner/expansion.h"
#include "store/copy_records.h"
#include "store/desired_mounts.h"
#include "store/volume_names.h"

namespace csi_shim {
namespace {

// Where the new volume must be accessible. Empty if the driver takes no such demand.
Result<StringMap> TopologyToAsk(Job& job, const Provisioner& controller, const StringMap& asked) {
  if (!controller.controller_traits().has_topology) {
    if (asked.empty()) return asked;
    return Usage("the driver knows no topology").WithHint("leave it out", {.option = "topology"});
  }
  if (!asked.empty()) return asked;
  const auto driver = job.driver().FindDriver();
  auto topology = driver ? (*driver)->Topology(job.call()) : driver.error();
  if (topology) return topology;
  if (topology.error().grpc_status == kUnimplemented) return StringMap();
  return topology.error()
      .While("learning this node's topology")
      .WithHint("start the node plugin, or say where the volume is wanted", {.option = "topology"});
}

// A repeated create keeps what it leaves out. Where it differs, the driver has just agreed to that.
Result<void> RememberCreation(Job& job, CreationRecord record) {
  if (const auto& earlier = job.state().creation.body) {
    const auto merged =
        Inherit(earlier->settings.options, Commitment::kCreated, record.settings.options,
                /*driver_has_multi_writer=*/false);
    if (merged) record.settings.options = *merged;
    record.bytes = std::max(record.bytes, earlier->bytes);
    record.is_protected |= earlier->is_protected;
    record.parameters.insert(earlier->parameters.begin(), earlier->parameters.end());
  }
  return job.records().SaveCreation(record);
}

// Kubernetes' provisioner acts on these parameters itself, so a driver would pass over them.
Result<void> ObeyReservedParameters(StringMap& parameters, VolumeOptions& options) {
  constexpr std::string_view kReserved = "csi.storage.k8s.io/";
  if (auto type = parameters.extract(fmt::format("{}fstype", kReserved));
      type && options.block != true) {
    if (options.fs_type.value_or(type.mapped()) != type.mapped()) {
      return Usage("the parameter {} and the filesystem type differ", type.key());
    }
    options.fs_type = std::move(type.mapped());
  }
  for (const auto& [key, value] : parameters) {
    if (!key.starts_with(kReserved)) continue;
    const std::string_view name = std::string_view(key).substr(kReserved.size());
    if (name == "pv/name" || name == "pvc/name" || name == "pvc/namespace") continue;
    const Error error =
        Usage("the parameter {} is Kubernetes' own, and no driver acts on it", Quoted(key));
    if (name.find("secret") == std::string_view::npos) return error.WithHint("leave it out");
    return error.WithHint("leave it out, and name a file of secrets", {.option = "secrets"});
  }
  return {};
}

// Whoever would be left with a volume that has no storage.
Result<void> CheckNotPromised(const StateRoot& root, const VolumeState& state,
                              const VolumeId& volume, std::string_view engines_name) {
  for (const StoredDesired& entry : CSI_TRY(ReadDesired(root, volume.handle))) {
    if (!entry.body || entry.withdrawn || entry.body->request.volume != volume) continue;
    return Refused("owner {} has asked the daemon to mount it at {}", Quoted(entry.body->owner),
                   entry.body->request.target)
        .WithHint("withdraw that first");
  }
  const std::string created_as = state.creation.body ? state.creation.body->name.value_or("") : "";
  auto of_engines = CSI_TRY(ReadPluginVolumes(root, volume.handle));
  // Where the engine's record is damaged, the storage's own name tells whose it is.
  for (std::size_t dash = created_as.find('-'); dash != std::string::npos;
       dash = created_as.find('-', dash + 1)) {
    const std::string name = created_as.substr(0, dash);
    if (CheckPluginVolumeName(name)) of_engines.emplace(name, ReadPluginVolume(root, name));
  }
  for (const auto& [name, stored] : of_engines) {
    const bool is_it = stored.body ? stored.body->volume == volume
                                   : stored.Exists() && created_as.starts_with(name + "-");
    if (!is_it || name == engines_name) continue;
    return Refused("Docker or Podman has it as the volume {}", name)
        .WithHint("remove it there, with docker volume rm or podman volume rm");
  }
  return {};
}

Result<void> CheckNoNodeHasIt(Job& job, Provisioner& controller) {
  const auto nodes = job.driver().Send(
      "list", [&](const Call& call) { return controller.NodesOf(job.driver().volume(), call); });
  if (nodes && nodes->empty()) return {};
  const Error error = nodes ? Refused("the driver says that it is attached to node {}",
                                      job.driver().Redact(Join(*nodes, " and ")))
                            : nodes.error().While("asking whether another node has it");
  return error.WithHint("give it back there; or force this, if no node can be using it",
                        {.option = "force"});
}

// The source's context is not among it: that would lead to the source's data.
void MakeLike(const CreationRecord& source, StorageRequest& storage, VolumeOptions& options) {
  if (!storage.bytes) storage.bytes = source.bytes;
  storage.parameters.insert(source.parameters.begin(), source.parameters.end());
  for (const VolumeOption& option : kVolumeOptions) {
    std::visit(
        [&](auto member) {
          if (!(options.*member)) options.*member = source.settings.options.*member;
        },
        option.member);
  }
}

Operation ThroughEndpointsOf(const Settings& settings, Operation operation) {
  if (operation.endpoints == Endpoints()) operation.endpoints = settings.endpoints;
  return operation;
}

Result<void> CheckCanCopy(const Provisioner& controller, const StorageRequest& storage) {
  if (storage.source_volume && !controller.controller_traits().clones)
    return Failed("the driver does not clone volumes");
  if (storage.source_snapshot && !controller.controller_traits().takes_snapshots)
    return Failed("the driver does not take snapshots");
  return {};
}

// A damaged record may have said so.
Result<void> CheckUnprotected(const VolumeState& state) {
  if (state.creation.body ? !state.creation.body->is_protected : !state.creation.Exists())
    return {};
  return Refused("{}", state.creation.body ? "it is protected"
                                           : "it may be protected: " + state.creation.damage)
      .WithHint("force this, if its data is to go", {.option = "force"});
}

}  // namespace

Result<NewVolume> Mounter::Create(const VolumeId& named, StorageRequest storage,
                                  VolumeOptions options, const Operation& operation) const {
  CSI_TRY(ObeyReservedParameters(storage.parameters, options));
  CSI_TRY(CheckOptions(VolumeOptions{.context = storage.parameters}));
  CSI_TRY(CheckOptions(VolumeOptions{.context = storage.topology}));
  if (storage.bytes && *storage.bytes <= 0)
    return Usage("a size must be above 0 bytes, and {} is not", *storage.bytes);
  if (!storage.IsCopy()) return CreateAndRemember(named, storage, options, operation);

  const auto source = CSI_TRY(PrepareSource(parts_, named.driver, storage, operation));
  if (source) MakeLike(*source, storage, options);
  const PendingCopies pending(parts_.root);
  const auto earlier = CSI_TRY(pending.Read(named.driver, named.handle));
  if (earlier && (earlier->storage.source_volume != storage.source_volume ||
                  earlier->storage.source_snapshot != storage.source_snapshot)) {
    return Refused("{} may exist, as a copy of something else", DisplayName(named))
        .WithHint("delete it first", {.operation = "delete", .volume = named});
  }
  return CreateAndRemember(named, storage, options,
                           source ? ThroughEndpointsOf(source->settings, operation) : operation);
}

Result<NewVolume> Mounter::CreateAndRemember(const VolumeId& named, StorageRequest storage,
                                             const VolumeOptions& options,
                                             const Operation& operation) const {
  const PendingCopies pending(parts_.root);
  NewVolume created;
  CreationRecord record = {.name = named.handle, .is_protected = storage.protects};
  Settings& settings = record.settings;
  // A name is no handle yet, though most often the same text, so its lock is as good as any.
  CSI_TRY(RunLocked("creating", {named, options}, operation, [&](Job& job) -> Result<void> {
    // A volume that exists keeps its name, whatever that is.
    if (!job.state().creation.Exists()) CSI_TRY(CheckNewName(named.handle, "volume"));
    const auto controller = CSI_TRY(RequireProvisioner(job.driver()));
    CSI_TRY(CheckCanCopy(*controller, storage));
    CSI_TRY(job.driver().ResolveOptionsFor(*controller, options));
    const VolumeRequest request = CSI_TRY(job.driver().BuildRequest(SecretsUse::kController));
    storage.topology = CSI_TRY(TopologyToAsk(job, *controller, storage.topology));
    if (operation.dry_run) return {};
    record.parameters = storage.parameters = MaskSecrets(storage.parameters, request.secrets);
    settings = {named, options, job.driver().settings().endpoints};
    const bool is_first_try =
        storage.IsCopy() && !CSI_TRY(pending.Read(named.driver, named.handle));
    if (is_first_try) CSI_TRY(pending.Save(named.driver, named.handle, {settings, storage}));
    storage.parameters = CSI_TRY(UnmaskSecrets(storage.parameters, request.secrets));
    if (storage.IsCopy()) ReportProgress(operation.call, "the copy to be made");
    const auto made = job.driver().Send(
        "create", [&](const Call& call) { return controller->Create(request, storage, call); });
    if (!made && is_first_try && IsTurnedDown(made.error().grpc_status)) {
      CSI_TRY(pending.Remove(named.driver, named.handle));
    } else if (!made && storage.IsCopy()) {
      return made.error()
          .As(ErrorCode::kRetry)
          .WithHint("it may exist; repeat this, or delete it",
                    {.operation = "delete", .volume = named});
    }
    created = CSI_TRY(made);
    settings.volume.handle = created.handle;
    created.context = MaskSecrets(created.context, request.secrets);
    created.context.merge(options.context.value_or(StringMap()));
    if (!created.context.empty()) settings.options.context = created.context;
    return {};
  }));
  if (operation.dry_run) return created;
  if (const auto valid = CheckHandle(created.handle); !valid) {
    return Failed("creating {}: the driver's reply: {}", DisplayName(named), valid.error().message);
  }
  record.bytes = created.bytes > 0 ? created.bytes : storage.bytes;
  if (!created.topology.empty()) record.topology = created.topology;
  const auto saved = RunLocked("remembering the new volume", {settings.volume}, operation,
                               [&](Job& job) { return RememberCreation(job, record); });
  if (saved && storage.IsCopy()) CSI_TRY(pending.Remove(named.driver, named.handle));
  if (saved) return created;
  return saved.error()
      .As(ErrorCode::kRetry)
      .WithHint("it exists; repeat this, or delete it",
                {.operation = "delete", .volume = settings.volume});
}

Result<void> Mounter::Protect(const VolumeId& volume, bool is_protected,
                              const Operation& operation) const {
  CSI_TRY(RunLocked("protecting", {volume}, operation, [&](Job& job) -> Result<void> {
    const Settings* settings = job.state().CurrentSettings();
    CreationRecord record = job.state().creation.body.value_or(CreationRecord{
        settings != nullptr ? *settings : Settings{volume, {}, operation.endpoints}});
    if (std::exchange(record.is_protected, is_protected) == is_protected &&
        job.state().creation.damage.empty())
      return {};
    return operation.dry_run ? Result<void>() : job.records().SaveCreation(record);
  }));
  return {};
}

// Only its own request can tell its handle.
Result<std::optional<VolumeId>> Mounter::SettlePendingCopy(const VolumeId& volume,
                                                           const Operation& operation) const {
  const PendingCopies pending(parts_.root);
  const auto copy = CSI_TRY(pending.Read(volume.driver, volume.handle));
  if (!copy || operation.dry_run) return volume;
  const auto made = CreateAndRemember(volume, copy->storage, copy->settings.options,
                                      ThroughEndpointsOf(copy->settings, operation));
  if (made) return VolumeId{volume.driver, made->handle};
  if (!operation.force && !IsTurnedDown(made.error().grpc_status))
    return made.error().WithHint("repeat this; or force it, if the driver has no such volume",
                                 {.option = "force"});
  CSI_TRY(pending.Remove(volume.driver, volume.handle));
  return std::nullopt;
}

Result<void> Mounter::Delete(const VolumeId& volume, const VolumeOptions& options,
                             const Operation& operation, std::string_view engines_name) const {
  const auto settled = CSI_TRY(SettlePendingCopy(volume, operation));
  if (!settled) return {};
  CSI_TRY(RunLocked("deleting", {settled, options}, operation, [&](Job& job) -> Result<void> {
    CSI_TRY(job.Run({Goal::Kind::kDelete}));
    CSI_TRY(CheckNotPromised(parts_.root, job.state(), *settled, engines_name));
    if (!operation.force) CSI_TRY(CheckUnprotected(job.state()));
    if (!operation.force) CSI_TRY(CheckNoCopyIsPending(parts_, *settled, /*is_snapshot=*/false));
    job.driver().ResolveSecrets(options);
    const auto provisioner = CSI_TRY(RequireProvisioner(job.driver()));
    const Secrets secrets = CSI_TRY(job.driver().ReadSecrets(SecretsUse::kController));
    if (!operation.force) CSI_TRY(CheckNoNodeHasIt(job, *provisioner));
    if (operation.dry_run) return {};
    CSI_TRY(job.driver().Send(
        "delete", [&](const Call& call) { return provisioner->Delete(*settled, secrets, call); }));
    return job.records().ForgetCreation();
  }));
  return {};
}

}  // namespace csi_shim
