#include "mounter/driver_session.h"

#include <tuple>

#include "model/options.h"

namespace csi_shim {
namespace {

Commitment CommitmentOf(const VolumeState& state) {
  if (state.stage.body && state.stage.damage.empty() && state.IsRecordedInUse()) {
    return Commitment::kStaged;
  }
  const bool only_created =
      state.creation.body && state.CurrentSettings() == &state.creation.body->settings;
  return only_created ? Commitment::kCreated : Commitment::kAttached;
}

}  // namespace

DriverSession::DriverSession(const MounterParts& parts, const Operation& operation,
                             const VolumeState& state, std::optional<VolumeId> volume)
    : parts_(parts),
      operation_(operation),
      state_(state),
      volume_(std::move(volume)),
      is_kubelets_(state.IsKubelets()) {
  if (const Settings* current = state.CurrentSettings()) settings_ = *current;
  // An attach by name may have told of the controller after the stage was recorded.
  if (const auto& attachment = state.attachment.body) {
    std::string& endpoint = settings_.endpoints.controller;
    if (endpoint.empty()) endpoint = attachment->settings.endpoints.controller;
    auto& secrets = settings_.options.controller_secrets_path;
    if (!secrets) secrets = attachment->settings.options.controller_secrets_path;
  }
  if (operation.detach_secrets_path) {
    settings_.options.controller_secrets_path = operation.detach_secrets_path;
  }
}

Result<DriverQuery> DriverSession::Query() const {
  if (!volume_) return Refused("no readable record names its driver");
  return DriverQuery{volume_->driver, operation_.endpoints, settings_.endpoints, is_kubelets_};
}

AbsolutePath DriverSession::PathForDriver(const AbsolutePath& path) const {
  const auto& spell = parts_.hooks.kubelets_spelling;
  const Target* target = state_.FindTarget(path);
  const bool is_kubelets =
      target != nullptr ? target->pod.has_value() : path == state_.staging_path && is_kubelets_;
  return is_kubelets && spell ? spell(path) : path;
}

Result<Driver*> DriverSession::FindDriver() {
  if (!driver_) driver_ = CSI_TRY(parts_.drivers.FindDriver(CSI_TRY(Query()), operation_.call));
  return driver_.get();
}

Result<Attacher*> DriverSession::FindAttacher() {
  if (!attacher_) {
    attacher_ = CSI_TRY(parts_.drivers.FindAttacher(CSI_TRY(Query()), operation_.call));
  }
  return attacher_->get();
}

Result<std::shared_ptr<Provisioner>> DriverSession::FindProvisioner() {
  return parts_.drivers.FindProvisioner(CSI_TRY(Query()), operation_.call);
}

Result<void> DriverSession::ResolveOptions(const VolumeOptions& asked) {
  const Driver* driver = CSI_TRY(FindDriver());
  CSI_TRY(driver->CheckSupports(volume(), asked));
  settings_.options = CSI_TRY(
      Inherit(settings_.options, CommitmentOf(state_), asked, driver->traits().has_multi_writer));
  settings_.volume = volume();
  settings_.endpoints.node = driver->endpoint();
  if (!operation_.endpoints.controller.empty()) {
    settings_.endpoints.controller = operation_.endpoints.controller;
  }
  return {};
}

Result<void> DriverSession::ResolveOptionsFor(const Provisioner& controller,
                                              const VolumeOptions& asked) {
  if (FindDriver()) return ResolveOptions(asked);
  settings_.options = CSI_TRY(
      Inherit(settings_.options, CommitmentOf(state_), asked, /*driver_has_multi_writer=*/false));
  settings_.volume = volume();
  settings_.endpoints.controller = controller.endpoint();
  return {};
}

void DriverSession::ResolveSecrets(const VolumeOptions& asked) {
  VolumeOptions& options = settings_.options;
  if (asked.secrets_path) options.secrets_path = asked.secrets_path;
  if (asked.controller_secrets_path)
    options.controller_secrets_path = asked.controller_secrets_path;
}

Result<Secrets> DriverSession::ReadSecrets(SecretsUse use) {
  const std::string path = SecretsPathFor(settings_.options, use);
  // A file is the same for every use. Any other source can differ.
  const std::string source = path.starts_with('/') ? path : std::to_string(static_cast<int>(use));
  if (const auto known = secrets_.find(source); known != secrets_.end()) return known->second;
  Secrets secrets = CSI_TRY(parts_.secrets.Read(volume(), use, path));
  redactor_.AddSecrets(secrets);
  secrets_[source] = secrets;
  return secrets;
}

Result<Secrets> DriverSession::ReadPublishSecrets(const AbsolutePath& target,
                                                  const TargetOptions& options) {
  const std::string source = options.publish_secrets_path.value_or("of " + target.str());
  if (const auto known = secrets_.find(source); known != secrets_.end()) return known->second;
  std::optional<Secrets> own;
  if (options.publish_secrets_path) {
    own = CSI_TRY(parts_.secrets.Read(volume(), SecretsUse::kPublish, source));
  } else {
    own = CSI_TRY(parts_.secrets.ReadForTarget(volume(), target.str()));
  }
  if (!own) return ReadSecrets(SecretsUse::kPublish);
  redactor_.AddSecrets(*own);
  return secrets_[source] = *own;
}

Result<VolumeRequest> DriverSession::BuildRequest(SecretsUse use) {
  return BuildRequestWith(use, ReadSecrets(use));
}

Result<VolumeRequest> DriverSession::BuildPublishRequest(const TargetBody& target) {
  VolumeRequest request = CSI_TRY(
      BuildRequestWith(SecretsUse::kPublish, ReadPublishSecrets(target.path, target.options)));
  request.read_only = target.options.read_only;
  for (const auto& [key, value] : target.options.context) request.context[key] = value;
  return request;
}

Result<VolumeRequest> DriverSession::BuildRequestWith(SecretsUse use, Result<Secrets> secrets) {
  const VolumeOptions& options = settings_.options;
  // The group is the node's business, and a controller may have no node service beside it.
  const bool takes_group =
      use != SecretsUse::kController && CSI_TRY(FindDriver())->traits().applies_group;
  VolumeRequest request = {.volume = volume(),
                           .block = options.block.value_or(false),
                           .fs_type = options.fs_type.value_or(""),
                           .mount_flags = options.mount_flags.value_or(std::vector<std::string>()),
                           .access_mode = options.access_mode.value_or(AccessMode::kReadWriteOnce),
                           .mount_group = takes_group ? options.fs_group : std::nullopt,
                           .context = options.context.value_or(StringMap())};
  request.secrets = CSI_TRY(std::move(secrets));
  if (state_.attachment.body) request.publish_context = state_.attachment.publish_context;
  request.publish_context.merge(options.publish_context.value_or(StringMap()));
  for (StringMap* context : {&request.context, &request.publish_context}) {
    if (!HasMaskedSecrets(*context)) continue;
    const Secrets masked = CSI_TRY(ReadSecrets(SecretsUse::kController));
    *context = CSI_TRY(UnmaskSecrets(*context, masked));
  }
  return request;
}

std::string DriverSession::Redact(std::string_view text) {
  // A driver can repeat what an earlier call gave it. What cannot be read now cannot be removed.
  for (const SecretsUse use : {SecretsUse::kStage, SecretsUse::kPublish, SecretsUse::kController}) {
    std::ignore = ReadSecrets(use);
  }
  for (const Target& target : state_.targets) {
    if (target.body) std::ignore = ReadPublishSecrets(target.body->path, target.body->options);
  }
  Redactor redactor = redactor_;
  const VolumeOptions& options = settings_.options;
  if (options.mount_flags) redactor.AddMountFlags(*options.mount_flags);
  if (options.context) redactor.AddContext(*options.context);
  if (options.publish_context) redactor.AddContext(*options.publish_context);
  if (state_.attachment.body) redactor.AddContext(state_.attachment.publish_context);
  for (const Target& target : state_.targets) {
    if (target.body) redactor.AddContext(target.body->options.context);
  }
  constexpr std::size_t kLongest = 4096;
  const std::string redacted =
      (operation_.reveals ? redactor_ : redactor).Redact(text, volume().handle);
  return redacted.size() > kLongest ? redacted.substr(0, kLongest) + "..." : redacted;
}

}  // namespace csi_shim
