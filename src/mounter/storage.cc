// Mounter's operations on the storage itself: create, delete, expand and stats.
#include "base/text.h"
#include "mounter/driver_health.h"
#include "mounter/mounter.h"
#include "mounter/steps.h"
#include "store/desired_mounts.h"
#include "volume/options.h"

namespace csi_shim {
namespace {

constexpr int kFailedPrecondition = 9;  // The gRPC status.

Result<void> CheckSize(std::int64_t bytes) {
  return bytes > 0 ? Result<void>() : Usage("a size must be above 0 bytes, and {} is not", bytes);
}

Result<std::shared_ptr<Provisioner>> RequireProvisioner(Job& job) {
  auto provisioner = CSI_TRY(job.driver().FindProvisioner());
  if (provisioner) return provisioner;
  return Failed("the driver's socket has no controller service")
      .WithHint("name the controller's socket", {.option = "controllerEndpoint"});
}

// A repeated create keeps what it leaves out. Where it differs, the driver has just agreed to that.
Result<void> RememberCreation(Job& job, Settings settings) {
  if (const auto& earlier = job.state().creation.record) {
    const auto merged = Inherit(earlier->options, Commitment::kCreated, settings.options,
                                /*driver_has_multi_writer=*/false);
    if (merged) settings.options = *merged;
  }
  return job.records().SaveCreation(settings);
}

Result<void> RunExpand(Job& job, ExpandOutcome& expansion) {
  DriverSession& driver = job.driver();
  const bool node_expands = CSI_TRY(driver.FindDriver())->traits().expands;
  std::optional<Growth> growth;
  if (const auto provisioner = CSI_TRY(driver.FindProvisioner())) {
    const VolumeRequest request = CSI_TRY(driver.BuildRequest(SecretsUse::kController));
    growth = CSI_TRY(driver.Send("expand", [&](const Call& call) {
      return provisioner->ExpandStorage(request, expansion.bytes, call);
    }));
  }
  if (!growth && !node_expands) return Failed("the driver does not expand volumes");
  if (growth) expansion.bytes = std::max(expansion.bytes, growth->bytes);
  if (!node_expands || (growth && !growth->needs_node_expansion)) return {};
  if (!growth && !job.state().HasRecords() && !job.state().creation.Exists()) {
    return Refused("the driver grows only a volume that is on this node")
        .WithHint("mount it first");
  }
  CSI_TRY(job.records().SavePendingSize(expansion.bytes));
  expansion.waits_for_stage = !CSI_TRY(GrowFilesystem(job, expansion.bytes));
  return {};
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
  if (!grown && grown.error().grpc_status == kFailedPrecondition) return false;
  CSI_TRY(grown);
  CSI_TRY(job.records().SavePendingSize(std::nullopt));
  return true;
}

Result<NewVolume> Mounter::Create(const VolumeId& named, std::optional<std::int64_t> bytes,
                                  const StringMap& parameters, const VolumeOptions& options,
                                  const Operation& operation) const {
  CSI_TRY(CheckOptions(VolumeOptions{.context = parameters}));
  if (bytes) CSI_TRY(CheckSize(*bytes));
  NewVolume created;
  Settings settings;
  // A name is no handle yet, though most often the same text, so its lock is as good as any.
  CSI_TRY(RunLocked("creating", {named, options}, operation, [&](Job& job) -> Result<void> {
    CSI_TRY(job.driver().ResolveOptions(options));
    const auto provisioner = CSI_TRY(RequireProvisioner(job));
    const VolumeRequest request = CSI_TRY(job.driver().BuildRequest(SecretsUse::kController));
    if (operation.dry_run) return {};
    created = CSI_TRY(job.driver().Send("create", [&](const Call& call) {
      return provisioner->Create(request, bytes, parameters, call);
    }));
    settings = {{named.driver, created.handle}, options, job.driver().settings().endpoints};
    created.context = Seal(created.context, request.secrets);
    created.context.merge(options.context.value_or(StringMap()));
    if (!created.context.empty()) settings.options.context = created.context;
    return {};
  }));
  if (operation.dry_run) return created;
  if (const auto valid = CheckHandle(created.handle); !valid) {
    return Failed("creating {}: the driver's reply: {}", DisplayName(named), valid.error().message);
  }
  const auto saved = RunLocked("remembering the new volume", {settings.volume}, operation,
                               [&](Job& job) { return RememberCreation(job, settings); });
  if (saved) return created;
  return saved.error()
      .As(ErrorCode::kRetry)
      .WithHint("it exists; repeat this, or delete it",
                {.operation = "delete", .volume = settings.volume});
}

Result<void> Mounter::Delete(const VolumeId& volume, const VolumeOptions& options,
                             const Operation& operation) const {
  CSI_TRY(RunLocked("deleting", {volume, options}, operation, [&](Job& job) -> Result<void> {
    CSI_TRY(job.Run({Goal::Kind::kDelete}));
    for (const StoredDesired& entry : CSI_TRY(ReadDesired(parts_.root))) {
      if (!entry.record || entry.withdrawn || entry.record->request.volume != volume) continue;
      return Refused("owner {} has asked the daemon to mount it at {}", Quoted(entry.record->owner),
                     entry.record->request.target)
          .WithHint("withdraw that first");
    }
    job.driver().ResolveSecrets(options);
    const auto provisioner = CSI_TRY(RequireProvisioner(job));
    const Secrets secrets = CSI_TRY(job.driver().ReadSecrets(SecretsUse::kController));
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
    CSI_TRY(job.driver().ResolveOptions(options));
    return operation.dry_run ? Result<void>() : RunExpand(job, expansion);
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
