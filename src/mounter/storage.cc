// Mounter's operations on the storage itself: create, delete, expand and stats.
#include <tuple>

#include "base/text.h"
#include "model/grpc_status.h"
#include "model/options.h"
#include "mounter/driver_health.h"
#include "mounter/mounter.h"
#include "mounter/steps.h"
#include "planner/expansion.h"
#include "store/desired_mounts.h"
#include "store/volume_names.h"

namespace csi_shim {
namespace {

Result<void> CheckSize(std::int64_t bytes) {
  return bytes > 0 ? Result<void>() : Usage("a size must be above 0 bytes, and {} is not", bytes);
}

Result<std::shared_ptr<Provisioner>> RequireProvisioner(Job& job) {
  auto provisioner = CSI_TRY(job.driver().FindProvisioner());
  if (provisioner) return provisioner;
  return Failed("the driver's socket has no controller service")
      .WithHint("name the controller's socket", {.option = "controllerEndpoint"});
}

// The specification's limits. A volume that exists keeps its name, whatever that is.
Result<void> CheckNewName(const Job& job) {
  constexpr std::size_t kLongest = 128;
  const std::string& name = job.volume().value().handle;
  const std::string plain =
      ReplaceAll(ReplaceAll(ReplaceAll(name, "\t", " "), "\n", " "), "\r", " ");
  if (job.state().creation.Exists() || (name.size() <= kLongest && Printable(plain) == plain))
    return {};
  return Usage("CSI allows a new volume's name {} bytes, and no control characters", kLongest);
}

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
  for (const StoredDesired& entry : CSI_TRY(ReadDesired(root))) {
    if (!entry.body || entry.withdrawn || entry.body->request.volume != volume) continue;
    return Refused("owner {} has asked the daemon to mount it at {}", Quoted(entry.body->owner),
                   entry.body->request.target)
        .WithHint("withdraw that first");
  }
  const std::string created_as = state.creation.body ? state.creation.body->name.value_or("") : "";
  for (const auto& [name, stored] : CSI_TRY(ReadPluginVolumes(root))) {
    const bool is_it =
        stored.body ? stored.body->volume == volume : created_as.starts_with(name + "-");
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

// Only `list` shows the size, so it may fail.
void RememberSize(Job& job, std::int64_t bytes) {
  auto record = job.state().creation.body;
  if (!record || record->bytes >= bytes) return;
  record->bytes = bytes;
  std::ignore = job.records().SaveCreation(*record);
}

// Nothing if the controller has no such step. Once the storage has grown, a repeated call may no
// longer ask for the node's step, so that is noted as pending before the first.
Result<std::optional<Growth>> GrowStorage(Job& job, Provisioner& controller, std::int64_t bytes,
                                          bool node_expands) {
  const VolumeRequest request = CSI_TRY(job.driver().BuildRequest(SecretsUse::kController));
  const std::optional<std::int64_t> was_pending = job.state().pending_size;
  if (node_expands && !was_pending) CSI_TRY(job.records().SavePendingSize(bytes));
  auto growth = job.driver().Send(
      "expand", [&](const Call& call) { return controller.ExpandStorage(request, bytes, call); });
  if (!growth && !IsTurnedDown(growth.error().grpc_status)) return growth;
  if (!growth || !*growth || !(*growth)->needs_node_expansion)
    CSI_TRY(job.records().SavePendingSize(was_pending));
  return growth;
}

Result<void> GrowOnNode(Job& job, ExpandOutcome& expansion) {
  expansion.bytes = std::max(expansion.bytes, job.state().pending_size.value_or(0));
  CSI_TRY(job.records().SavePendingSize(expansion.bytes));
  expansion.waits_for_stage = !CSI_TRY(GrowFilesystem(job, expansion.bytes));
  return {};
}

Result<void> RunExpand(Job& job, Provisioner* controller, ExpandOutcome& expansion) {
  const auto driver = job.driver().FindDriver();
  ExpansionFacts facts = {
      .volume = job.driver().volume(),
      .is_on_node = job.state().HasRecords(),
      .is_created_here = job.state().creation.Exists(),
      .has_controller = controller != nullptr,
      .is_offline_only =
          controller != nullptr && controller->controller_traits().expands_only_offline,
      .node_expands = driver ? Result<bool>((*driver)->traits().expands) : driver.error()};
  while (true) {
    facts.is_pending = job.state().pending_size.has_value();
    const ExpansionStep step = CSI_TRY(NextExpansionStep(facts));
    if (step == ExpansionStep::kDone || job.operation().dry_run) return {};
    if (step == ExpansionStep::kGrowStorage) {
      const auto growth =
          CSI_TRY(GrowStorage(job, *controller, expansion.bytes, !driver || *facts.node_expands));
      facts.has_grown_storage = growth.has_value();
      if (growth) RememberSize(job, expansion.bytes = std::max(expansion.bytes, growth->bytes));
      continue;
    }
    facts.has_tried_filesystem = true;
    if (const Result<void> grown = GrowOnNode(job, expansion); !grown) {
      return facts.has_grown_storage == true
                 ? grown.error().While("the storage has grown, and its filesystem has not")
                 : grown;
    }
  }
}

}  // namespace

Result<bool> GrowFilesystem(Job& job, std::int64_t bytes) {
  const auto paths = CSI_TRY(LivePathsOf(job.parts(), job.state(), job.driver()));
  if (!paths) return false;
  Driver* driver = CSI_TRY(job.driver().FindDriver());
  const VolumeRequest request = CSI_TRY(job.driver().BuildRequest(SecretsUse::kNodeExpand));
  const auto grown = job.driver().Send("grow", [&](const Call& call) {
    return driver->ExpandFilesystem(request, *paths, bytes, call);
  });
  // Only a driver that stages has a better moment to wait for.
  if (!grown && grown.error().grpc_status == kFailedPrecondition && paths->staging) return false;
  CSI_TRY(grown);
  CSI_TRY(job.records().SavePendingSize(std::nullopt));
  RememberSize(job, bytes);
  return true;
}

Result<NewVolume> Mounter::Create(const VolumeId& named, StorageRequest storage,
                                  VolumeOptions options, const Operation& operation) const {
  CSI_TRY(ObeyReservedParameters(storage.parameters, options));
  CSI_TRY(CheckOptions(VolumeOptions{.context = storage.parameters}));
  CSI_TRY(CheckOptions(VolumeOptions{.context = storage.topology}));
  if (storage.bytes) CSI_TRY(CheckSize(*storage.bytes));
  NewVolume created;
  CreationRecord record = {.name = named.handle};
  Settings& settings = record.settings;
  // A name is no handle yet, though most often the same text, so its lock is as good as any.
  CSI_TRY(RunLocked("creating", {named, options}, operation, [&](Job& job) -> Result<void> {
    CSI_TRY(CheckNewName(job));
    const auto controller = CSI_TRY(RequireProvisioner(job));
    CSI_TRY(job.driver().ResolveOptionsFor(*controller, options));
    const VolumeRequest request = CSI_TRY(job.driver().BuildRequest(SecretsUse::kController));
    storage.topology = CSI_TRY(TopologyToAsk(job, *controller, storage.topology));
    if (operation.dry_run) return {};
    created = CSI_TRY(job.driver().Send(
        "create", [&](const Call& call) { return controller->Create(request, storage, call); }));
    settings = {{named.driver, created.handle}, options, job.driver().settings().endpoints};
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
  if (saved) return created;
  return saved.error()
      .As(ErrorCode::kRetry)
      .WithHint("it exists; repeat this, or delete it",
                {.operation = "delete", .volume = settings.volume});
}

Result<void> Mounter::Delete(const VolumeId& volume, const VolumeOptions& options,
                             const Operation& operation, std::string_view engines_name) const {
  CSI_TRY(RunLocked("deleting", {volume, options}, operation, [&](Job& job) -> Result<void> {
    CSI_TRY(job.Run({Goal::Kind::kDelete}));
    CSI_TRY(CheckNotPromised(parts_.root, job.state(), volume, engines_name));
    job.driver().ResolveSecrets(options);
    const auto provisioner = CSI_TRY(RequireProvisioner(job));
    const Secrets secrets = CSI_TRY(job.driver().ReadSecrets(SecretsUse::kController));
    if (!operation.force) CSI_TRY(CheckNoNodeHasIt(job, *provisioner));
    if (operation.dry_run) return {};
    CSI_TRY(job.driver().Send(
        "delete", [&](const Call& call) { return provisioner->Delete(volume, secrets, call); }));
    return job.records().ForgetCreation();
  }));
  return {};
}

Result<ExpandOutcome> Mounter::Expand(const VolumeId& volume, std::int64_t bytes,
                                      const VolumeOptions& options,
                                      const Operation& operation) const {
  CSI_TRY(CheckSize(bytes));
  ExpandOutcome expansion = {.bytes = bytes};
  CSI_TRY(RunLocked("expanding", {volume, options}, operation, [&](Job& job) -> Result<void> {
    const auto controller = CSI_TRY(job.driver().FindProvisioner());
    CSI_TRY(controller ? job.driver().ResolveOptionsFor(*controller, options)
                       : job.driver().ResolveOptions(options));
    return RunExpand(job, controller.get(), expansion);
  }));
  return expansion;
}

Result<ExpandOutcome> Mounter::ExpandOnNode(const VolumeId& volume, std::int64_t bytes,
                                            const VolumeOptions& options,
                                            const Operation& operation) const {
  ExpandOutcome expansion = {.bytes = bytes};
  CSI_TRY(RunLocked("expanding", {volume, options}, operation, [&](Job& job) -> Result<void> {
    job.driver().ResolveSecrets(options);
    Result<void> grown = GrowOnNode(job, expansion);
    // Whoever asked may settle for less, so a size that is turned down must not stay the goal.
    if (!grown && IsTurnedDown(grown.error().grpc_status))
      CSI_TRY(job.records().SavePendingSize(std::nullopt));
    return grown;
  }));
  return expansion;
}

Result<VolumeStats> Mounter::Stats(const VolumeId& volume, const Operation& operation) const {
  Operation reading = operation;
  reading.dry_run = true;
  VolumeStats stats;
  CSI_TRY(RunLocked("measuring", {volume}, reading, [&](Job& job) -> Result<void> {
    const auto paths = CSI_TRY(LivePathsOf(job.parts(), job.state(), job.driver()));
    if (!paths) return Refused("it is not staged or published").WithHint("mount it first");
    Driver* driver = CSI_TRY(job.driver().FindDriver());
    if (!driver->traits().reports_stats) return Failed("the driver does not report usage");
    stats = CSI_TRY(job.driver().Send(
        "stats", [&](const Call& call) { return driver->Stats(volume, *paths, call); }));
    if (stats.condition) {
      stats.condition->message = job.driver().Redact(stats.condition->message);
    } else if (const auto health = AskHealth(parts_, job.state(), reading)) {
      stats.condition = *health;
    }
    return {};
  }));
  return stats;
}

}  // namespace csi_shim
