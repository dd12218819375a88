#include "mounter/volume_job.h"

#include "base/log.h"
#include "base/text.h"
#include "store/last_endpoints.h"
#include "volume/options.h"

namespace csi_shim {
namespace {

Commitment CommitmentOf(const VolumeState& state) {
  if (state.record && state.IsRecordedInUse()) return Commitment::kStaged;
  const bool only_created = state.creation && state.CurrentSettings() == &*state.creation;
  return only_created ? Commitment::kCreated : Commitment::kAttached;
}

std::string SecretsPathFor(const VolumeOptions& options, SecretsUse use) {
  if (use == SecretsUse::kController && options.controller_secrets_path) {
    return *options.controller_secrets_path;
  }
  return options.secrets_path.value_or("");
}

}  // namespace

VolumeJob::VolumeJob(const MounterParts& parts, const Operation& operation, LockedVolume records,
                     const std::optional<VolumeId>& volume)
    : parts_(parts), operation_(operation), records_(std::move(records)) {
  outcome_.volume = volume ? volume : state().Identify();
  outcome_.staging_path = state().staging_path;
  if (const Settings* current = state().CurrentSettings()) settings_ = *current;
  // An attach by name may have told of the controller after the stage was recorded.
  if (const auto& attachment = state().attachment.record) {
    std::string& endpoint = settings_.endpoints.controller;
    if (endpoint.empty()) endpoint = attachment->settings.endpoints.controller;
    auto& secrets = settings_.options.controller_secrets_path;
    if (!secrets) secrets = attachment->settings.options.controller_secrets_path;
  }
  if (operation.detach_secrets_path) {
    settings_.options.controller_secrets_path = operation.detach_secrets_path;
  }
}

std::string VolumeJob::CommandFor(std::string_view name) const {
  return fmt::format("csi-shim {} {}", name, HasName() ? AsArguments(volume()) : "VOLUME");
}

DriverQuery VolumeJob::Query() const {
  return {volume().driver, operation_.endpoints, settings_.endpoints};
}

Result<Driver*> VolumeJob::FindDriver() {
  if (!HasName()) return Refused("no readable record names its driver");
  if (!driver_) driver_ = CSI_TRY(parts_.drivers.FindDriver(Query(), call()));
  return driver_.get();
}

Result<Attacher*> VolumeJob::FindAttacher() {
  if (!attacher_) attacher_ = CSI_TRY(parts_.drivers.FindAttacher(Query(), call()));
  return attacher_->get();
}

Result<std::shared_ptr<Provisioner>> VolumeJob::FindProvisioner() {
  return parts_.drivers.FindProvisioner(Query(), call());
}

Result<void> VolumeJob::Settle(const VolumeOptions& asked) {
  const Driver* driver = CSI_TRY(FindDriver());
  CSI_TRY(driver->CheckSupports(volume(), asked));
  settings_.options = CSI_TRY(
      Inherit(settings_.options, CommitmentOf(state()), asked, driver->traits().has_multi_writer));
  settings_.volume = volume();
  settings_.endpoints.node = driver->endpoint();
  if (!operation_.endpoints.controller.empty()) {
    settings_.endpoints.controller = operation_.endpoints.controller;
  }
  return {};
}

Result<Secrets> VolumeJob::ReadSecrets(SecretsUse use) {
  const std::string path = SecretsPathFor(settings_.options, use);
  // A file is the same for every use. Any other source can differ.
  const std::string source = path.starts_with('/') ? path : std::to_string(static_cast<int>(use));
  if (const auto known = secrets_.find(source); known != secrets_.end()) return known->second;
  Secrets secrets = CSI_TRY(parts_.secrets.Read(volume(), use, path));
  redactor_.AddSecrets(secrets);
  secrets_[source] = secrets;
  return secrets;
}

Result<VolumeRequest> VolumeJob::BuildRequest(SecretsUse use) {
  const VolumeOptions& options = settings_.options;
  const DriverTraits traits = CSI_TRY(FindDriver())->traits();
  VolumeRequest request = {.volume = volume(),
                           .block = options.block.value_or(false),
                           .fs_type = options.fs_type.value_or(""),
                           .mount_flags = options.mount_flags.value_or(std::vector<std::string>()),
                           .access_mode = ToCsiMode(options.access_mode, traits.has_multi_writer),
                           .mount_group = traits.applies_group ? options.fs_group : std::nullopt,
                           .context = options.context.value_or(StringMap())};
  request.secrets = CSI_TRY(ReadSecrets(use));
  if (state().attachment.record)
    request.publish_context = state().attachment.record->publish_context;
  request.publish_context.merge(options.publish_context.value_or(StringMap()));
  for (StringMap* context : {&request.context, &request.publish_context}) {
    if (!IsSealed(*context)) continue;
    const Secrets sealed_with = CSI_TRY(ReadSecrets(SecretsUse::kController));
    *context = CSI_TRY(Unseal(*context, sealed_with));
  }
  return request;
}

std::string VolumeJob::Redact(std::string_view text) {
  // A driver can repeat what an earlier call gave it. What cannot be read now cannot be removed.
  for (const SecretsUse use : {SecretsUse::kStage, SecretsUse::kPublish, SecretsUse::kController}) {
    std::ignore = ReadSecrets(use);
  }
  Redactor redactor = redactor_;
  const VolumeOptions& options = settings_.options;
  if (options.mount_flags) redactor.AddMountFlags(*options.mount_flags);
  if (options.context) redactor.AddContext(*options.context);
  if (options.publish_context) redactor.AddContext(*options.publish_context);
  if (state().attachment.record) redactor.AddContext(state().attachment.record->publish_context);
  for (const Target& target : state().targets) {
    if (target.record) redactor.AddContext(target.record->options.context);
  }
  return redactor.Redact(text, volume().handle);
}

Error VolumeJob::Redact(Error error) {
  constexpr std::size_t kLongestMessage = 4096;
  error.message = Redact(error.message);
  if (error.message.size() > kLongestMessage) {
    error.message = error.message.substr(0, kLongestMessage) + "...";
  }
  return error;
}

Result<void> VolumeJob::Take(Step step, const std::function<Result<void>()>& run) {
  outcome_.steps.push_back(step);
  if (operation_.dry_run) return {};
  // Stopping here leaves nothing uncertain, which a call cancelled at its start would.
  if (call().stop.stop_requested()) return Retry("cancelled before the {}", NameOf(step));
  if (operation_.is_still_wanted && !operation_.is_still_wanted()) {
    return Retry("the request changed before the {}", NameOf(step));
  }
  const TimePoint start = std::chrono::steady_clock::now();
  Result<void> result = run();
  Log(LogLevel::kDebug, "{} {}: {}", NameOf(step),
      HasName() ? DisplayName(volume()) : state().key.str(),
      result ? "done" : NameOf(result.error().code));
  if (parts_.hooks.on_step && HasName()) {
    parts_.hooks.on_step(volume(), step, std::chrono::steady_clock::now() - start, result);
  }
  return result;
}

Result<Outcome> VolumeJob::Finish(const Result<void>& result) {
  if (operation_.dry_run) {
    CSI_TRY(result);
    return outcome_;
  }
  // A mount whose record is gone is unfinished work, and the other records are what can finish it.
  if (!result && !state().staging.Exists()) {
    const auto mounts = parts_.mounts.AtOrUnder(state().staging_path);
    if (mounts && !mounts->empty()) return result.error();
  }
  const Result<void> tidied = records_.Tidy(call());
  if (driver_ && (result || state().HasRecords())) {
    RememberEndpoint(parts_.root, state().key.driver_directory(), driver_->endpoint());
  }
  CSI_TRY(result);
  if (!tidied) return tidied.error().As(ErrorCode::kRetry);
  return outcome_;
}

Result<LockedVolume> OpenRecords(const MounterParts& parts, const Operation& operation,
                                 const VolumeKey& key,
                                 const std::optional<AbsolutePath>& staging_path) {
  return operation.dry_run ? LockedVolume::Peek(parts.root, key, staging_path)
                           : LockedVolume::Open(parts.root, key, operation.call, staging_path);
}

Result<Outcome> RunJob(const MounterParts& parts, const Operation& operation,
                       std::string_view action, const VolumeId& volume,
                       const std::function<Result<void>(VolumeJob&)>& work) {
  const VolumeKey key = CSI_TRY(VolumeKey::Of(volume));
  auto outcome = [&]() -> Result<Outcome> {
    LockedVolume records = CSI_TRY(OpenRecords(parts, operation, key));
    VolumeJob job(parts, operation, std::move(records), volume);
    return job.Finish(work(job));
  }();
  if (outcome) return outcome;
  return outcome.error().While(fmt::format("{} {}", action, DisplayName(volume)));
}

}  // namespace csi_shim
