// Mounter's operations on the storage itself: create, delete, expand and stats.
#include "mounter/kernel_checks.h"
#include "mounter/steps.h"
#include "volume/options.h"

namespace csi_shim {
namespace {

constexpr int kFailedPrecondition = 9;  // The gRPC status.

Result<std::shared_ptr<Provisioner>> RequireProvisioner(VolumeJob& job) {
  auto provisioner = CSI_TRY(job.FindProvisioner());
  if (provisioner) return provisioner;
  return Failed("the driver's socket has no controller service")
      .WithHint("name the controller's socket with --controller-endpoint");
}

// Where the driver can be asked about a volume: at a target if there is one, else at its staging
// path. Nothing if it is not on this node for certain.
Result<std::optional<VolumePaths>> LivePathsOf(VolumeJob& job) {
  const VolumeState& state = job.state();
  if (!state.staging.record) return std::nullopt;
  std::optional<AbsolutePath> staging;
  if (CSI_TRY(job.FindDriver())->traits().stages) staging = state.staging_path;

  std::optional<VolumePaths> paths;
  const bool is_staged = state.record ? state.stage == Phase::kDone : true;
  if (staging && is_staged && !CSI_TRY(StagingIsLost(job.parts(), state)))
    paths = {*staging, staging};
  for (const Target* user : state.Users()) {
    if (user->phase != Phase::kDone || !user->record) continue;
    if (CSI_TRY(TargetIsLost(job.parts(), *user))) continue;
    // A filesystem cannot be grown through a read-only mount.
    if (!user->record->options.read_only) return VolumePaths{user->record->path, staging};
    if (!paths || job.settings().options.block == true) paths = {user->record->path, staging};
  }
  return paths;
}

// False if it has to wait for the next stage.
Result<bool> GrowFilesystem(VolumeJob& job, std::int64_t bytes) {
  const auto paths = CSI_TRY(LivePathsOf(job));
  if (!paths) return false;
  const VolumeRequest request = CSI_TRY(job.BuildRequest(SecretsUse::kNodeExpand));
  const auto grown =
      CSI_TRY(job.FindDriver())->ExpandFilesystem(request, *paths, bytes, job.call());
  if (!grown && grown.error().grpc_status == kFailedPrecondition) return false;
  if (!grown) return job.Redact(grown.error());
  CSI_TRY(job.records().SavePendingSize(std::nullopt));
  return true;
}

// A repeated create keeps what it leaves out. Where it differs, the driver has just agreed to that.
Result<void> RememberCreation(VolumeJob& job, Settings settings) {
  if (const auto& earlier = job.state().creation) {
    const auto merged = Inherit(earlier->options, Commitment::kCreated, settings.options,
                                /*driver_has_multi_writer=*/false);
    if (merged) settings.options = *merged;
  }
  return job.records().SaveCreation(settings);
}

Result<void> RunExpand(VolumeJob& job, ExpandOutcome& expansion) {
  const bool node_expands = CSI_TRY(job.FindDriver())->traits().expands;
  std::optional<Growth> growth;
  if (const auto provisioner = CSI_TRY(job.FindProvisioner())) {
    const VolumeRequest request = CSI_TRY(job.BuildRequest(SecretsUse::kController));
    const auto grown = provisioner->ExpandStorage(request, expansion.bytes, job.call());
    if (!grown) return job.Redact(grown.error());
    growth = *grown;
  }
  if (!growth && !node_expands) return Failed("the driver does not expand volumes");
  if (growth) expansion.bytes = std::max(expansion.bytes, growth->bytes);
  if (!node_expands || (growth && !growth->needs_node_expansion)) return {};
  if (!growth && !job.state().HasRecords() && !job.state().creation) {
    return Refused("the driver grows only a volume that is on this node")
        .WithHint("mount it first");
  }
  CSI_TRY(job.records().SavePendingSize(expansion.bytes));
  expansion.waits_for_stage = !CSI_TRY(GrowFilesystem(job, expansion.bytes));
  return {};
}

}  // namespace

void FinishExpansion(VolumeJob& job) {
  const auto bytes = job.state().pending_size;
  if (!bytes) return;
  if (const auto grown = GrowFilesystem(job, *bytes); !grown) {
    job.outcome().notes.push_back("its filesystem is yet to grow: " + grown.error().message);
  }
}

Result<NewVolume> Mounter::Create(const VolumeId& named, std::optional<std::int64_t> bytes,
                                  const StringMap& parameters, const VolumeOptions& options,
                                  const Operation& operation) const {
  CSI_TRY(CheckOptions(options));
  CSI_TRY(CheckOptions(VolumeOptions{.context = parameters}));
  NewVolume created;
  Settings settings;
  // A name is no handle yet, though most often the same text, so its lock is as good as any.
  CSI_TRY(RunJob(parts_, operation, "creating", named, [&](VolumeJob& job) -> Result<void> {
    CSI_TRY(job.Settle(options));
    const auto provisioner = CSI_TRY(RequireProvisioner(job));
    const VolumeRequest request = CSI_TRY(job.BuildRequest(SecretsUse::kController));
    if (operation.dry_run) return {};
    auto reply = provisioner->Create(request, bytes, parameters, job.call());
    if (!reply) return job.Redact(reply.error());
    created = std::move(*reply);
    settings = {{named.driver, created.handle}, options, job.settings().endpoints};
    created.context = Seal(created.context, request.secrets);
    created.context.merge(options.context.value_or(StringMap()));
    if (!created.context.empty()) settings.options.context = created.context;
    return {};
  }));
  if (operation.dry_run) return created;
  if (const auto valid = CheckHandle(created.handle); !valid) {
    return Failed("creating {}: the driver's reply: {}", DisplayName(named), valid.error().message);
  }
  const auto saved = RunJob(parts_, operation, "remembering the new volume", settings.volume,
                            [&](VolumeJob& job) { return RememberCreation(job, settings); });
  if (!saved) return saved.error().As(ErrorCode::kRetry).WithHint("it exists; repeat this");
  return created;
}

Result<void> Mounter::Delete(const VolumeId& volume, const VolumeOptions& options,
                             const Operation& operation) const {
  CSI_TRY(RunJob(parts_, operation, "deleting", volume, [&](VolumeJob& job) -> Result<void> {
    CSI_TRY(CheckNotInUse(job));
    if (job.state().attachment.Exists()) {
      return Refused("it is attached").WithHint("first run: " + job.CommandFor("detach"));
    }
    CSI_TRY(job.Settle(options));
    const auto provisioner = CSI_TRY(RequireProvisioner(job));
    const Secrets secrets = CSI_TRY(job.ReadSecrets(SecretsUse::kController));
    if (operation.dry_run) return {};
    const auto deleted = provisioner->Delete(volume, secrets, job.call());
    if (!deleted) return job.Redact(deleted.error());
    return job.records().ForgetCreation();
  }));
  return {};
}

Result<ExpandOutcome> Mounter::Expand(const VolumeId& volume, std::int64_t bytes,
                                      const VolumeOptions& options,
                                      const Operation& operation) const {
  ExpandOutcome expansion = {.bytes = bytes};
  CSI_TRY(RunJob(parts_, operation, "expanding", volume, [&](VolumeJob& job) -> Result<void> {
    CSI_TRY(job.Settle(options));
    return operation.dry_run ? Result<void>() : RunExpand(job, expansion);
  }));
  return expansion;
}

Result<VolumeStats> Mounter::Stats(const VolumeId& volume, const Operation& operation) const {
  Operation looking = operation;
  looking.dry_run = true;
  VolumeStats stats;
  CSI_TRY(RunJob(parts_, looking, "measuring", volume, [&](VolumeJob& job) -> Result<void> {
    const auto paths = CSI_TRY(LivePathsOf(job));
    if (!paths) return Refused("it is not staged or published").WithHint("mount it first");
    Driver* driver = CSI_TRY(job.FindDriver());
    if (!driver->traits().reports_stats) return Failed("the driver does not report usage");
    auto reply = driver->Stats(volume, *paths, job.call());
    if (!reply) return job.Redact(reply.error());
    stats = std::move(*reply);
    if (stats.condition) stats.condition->message = job.Redact(stats.condition->message);
    return {};
  }));
  return stats;
}

}  // namespace csi_shim
