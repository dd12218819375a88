#include "daemon/api_messages.h"

#include "base/text.h"
#include "node/user_input.h"
#include "volume/options.h"

namespace csi_shim {
namespace {

// Protobuf rejects a whole message over one string that is not UTF-8, as a path on disk may be.
std::string Sendable(const std::string& text) { return IsUtf8(text) ? text : Printable(text); }

template <typename Summary>
Summary SummaryNamed(std::string_view name) {
  for (int value = 0; value <= static_cast<int>(Summary::kPending); ++value) {
    if (NameOf(static_cast<Summary>(value)) == name) return static_cast<Summary>(value);
  }
  return Summary::kUncertain;
}

// The daemon's working directory means nothing to its callers.
Result<void> CheckAbsolute(const api::MountSpec& spec) {
  for (const std::string& path :
       {spec.secrets(), spec.controller_secrets(), spec.endpoint(), spec.controller_endpoint()}) {
    if (path.empty() || path.starts_with('/') || path.starts_with("unix:///") ||
        (path.starts_with("unix:/") && !path.starts_with("unix://"))) {
      continue;
    }
    return Usage("the paths of secrets and of endpoints must be absolute");
  }
  return {};
}

}  // namespace

void ToMessage(const WantedMount& mount, api::MountSpec& spec) {
  const MountRequest& request = mount.request;
  const VolumeOptions& options = request.options;
  spec.set_driver(request.volume.driver);
  spec.set_volume(request.volume.handle);
  spec.set_target(request.target.str());
  spec.set_fs_type(options.fs_type.value_or(""));
  if (const auto& flags = options.mount_flags)
    spec.mutable_mount_flags()->Add(flags->begin(), flags->end());
  if (const auto& map = options.context) spec.mutable_context()->insert(map->begin(), map->end());
  if (const auto& map = options.publish_context)
    spec.mutable_publish_context()->insert(map->begin(), map->end());
  if (options.access_mode) spec.set_access_mode(std::string(NameOf(*options.access_mode)));
  if (options.block) spec.set_block(*options.block);
  if (options.fs_group) spec.set_fs_group(*options.fs_group);
  if (options.attach) spec.set_attach(*options.attach);
  spec.set_secrets(options.secrets_path.value_or(""));
  spec.set_controller_secrets(options.controller_secrets_path.value_or(""));
  spec.set_endpoint(mount.endpoints.node);
  spec.set_controller_endpoint(mount.endpoints.controller);
  spec.set_read_only(request.target_options.read_only);
  spec.set_verify(request.target_options.verify);
}

Result<WantedMount> FromMessage(const api::MountSpec& spec) {
  CSI_TRY(CheckAbsolute(spec));
  VolumeOptions options = {.fs_type = spec.fs_type()};
  if (spec.mount_flags_size() > 0)
    options.mount_flags.emplace(spec.mount_flags().begin(), spec.mount_flags().end());
  if (const auto& map = spec.context(); !map.empty())
    options.context.emplace(map.begin(), map.end());
  if (const auto& map = spec.publish_context(); !map.empty())
    options.publish_context.emplace(map.begin(), map.end());
  if (!spec.access_mode().empty())
    options.access_mode = CSI_TRY(ParseAccessMode(spec.access_mode()));
  if (spec.has_block()) options.block = spec.block();
  if (spec.has_fs_group()) options.fs_group = spec.fs_group();
  if (spec.has_attach()) options.attach = spec.attach();
  if (!spec.secrets().empty()) options.secrets_path = spec.secrets();
  if (!spec.controller_secrets().empty())
    options.controller_secrets_path = spec.controller_secrets();

  WantedMount mount;
  mount.request.volume = {FullDriverName(spec.driver()), spec.volume()};
  mount.request.target = CSI_TRY(AbsolutePath::Parse(spec.target()));
  mount.request.options = CSI_TRY(Normalize(std::move(options)));
  mount.request.target_options = {spec.read_only(), !spec.has_verify() || spec.verify()};
  mount.endpoints = CSI_TRY(Normalize(Endpoints{spec.endpoint(), spec.controller_endpoint()}));
  return mount;
}

void ToMessage(const VolumeReport& report, api::Volume& volume) {
  if (report.volume) {
    volume.set_driver(report.volume->driver);
    volume.set_volume(report.volume->handle);
    volume.set_unique_name(UniqueName(*report.volume));
  }
  volume.set_staging_path(Sendable(report.staging_path));
  volume.set_state(std::string(NameOf(report.state)));
  if (report.attached) volume.set_attached(*report.attached);
  volume.set_in_use(report.in_use);
  for (const TargetReport& target : report.targets) {
    api::Target& added = *volume.add_targets();
    added.set_path(Sendable(target.path));
    added.set_state(std::string(NameOf(target.state)));
    added.set_read_only(target.read_only);
    added.set_owner(target.owner);
  }
  volume.set_problem(Sendable(report.problem));
  volume.set_last_error(Sendable(report.last_error));
}

VolumeReport FromMessage(const api::Volume& volume) {
  const auto staging = AbsolutePath::Parse(volume.staging_path());
  const AbsolutePath directory = staging ? staging->Parent() : AbsolutePath();
  VolumeReport report = {
      .key = VolumeKey::FromDirectories(directory.Parent().Name(), directory.Name()),
      .staging_path = volume.staging_path(),
      .state = SummaryNamed<VolumeSummary>(volume.state()),
      .in_use = volume.in_use(),
      .problem = volume.problem(),
      .last_error = volume.last_error()};
  if (const auto key = VolumeKey::Of({volume.driver(), volume.volume()})) {
    report.key = *key;
    report.volume = {volume.driver(), volume.volume()};
  }
  if (volume.has_attached()) report.attached = volume.attached();
  for (const api::Target& target : volume.targets()) {
    report.targets.push_back({target.path(), SummaryNamed<TargetSummary>(target.state()),
                              target.read_only(), target.owner()});
  }
  return report;
}

// The two enums list the types in the same order, and the API's starts at 1.
void ToMessage(const FeedEvent& event, api::WatchEvent& message) {
  message.set_revision(event.revision);
  message.set_type(static_cast<api::WatchEvent::Type>(static_cast<int>(event.type) + 1));
  if (event.volume) ToMessage(*event.volume, *message.mutable_volume());
  if (event.type == FeedEvent::Type::kRemoved) message.mutable_volume()->clear_state();
}

FeedEvent FromMessage(const api::WatchEvent& message) {
  FeedEvent event = {.revision = message.revision()};
  if (message.type() >= api::WatchEvent::SNAPSHOT && message.type() <= api::WatchEvent::RESET) {
    event.type = static_cast<FeedEvent::Type>(message.type() - 1);
  }
  if (message.has_volume())
    event.volume = std::make_shared<VolumeReport>(FromMessage(message.volume()));
  return event;
}

void ToMessage(const DriverReport& report, api::ListDriversResponse::Driver& driver) {
  driver.set_name(Sendable(report.name));
  driver.set_kind(report.kind);
  driver.set_endpoint(Sendable(report.endpoint));
  driver.set_node_id(report.node_id);
  driver.set_ready(report.ready);
  driver.mutable_capabilities()->Add(report.capabilities.begin(), report.capabilities.end());
  driver.set_problem(Sendable(report.problem));
}

DriverReport FromMessage(const api::ListDriversResponse::Driver& driver) {
  return {driver.name(),     driver.kind(),
          driver.endpoint(), driver.node_id(),
          driver.ready(),    {driver.capabilities().begin(), driver.capabilities().end()},
          driver.problem()};
}

grpc::Status ToStatus(const Result<void>& result) {
  if (result) return grpc::Status::OK;
  const ErrorCode code = result.error().code;
  return {code == ErrorCode::kUsage     ? grpc::INVALID_ARGUMENT
          : code == ErrorCode::kRefused ? grpc::FAILED_PRECONDITION
          : code == ErrorCode::kRetry   ? grpc::UNAVAILABLE
                                        : grpc::INTERNAL,
          Describe(result.error())};
}

Result<void> FromStatus(const grpc::Status& status) {
  switch (status.error_code()) {
    case grpc::OK:
      return {};
    case grpc::INVALID_ARGUMENT:
      return Usage("{}", status.error_message());
    case grpc::FAILED_PRECONDITION:
      return Refused("{}", status.error_message());
    case grpc::INTERNAL:
      return Failed("{}", status.error_message());
    default:
      return Retry("the daemon did not answer: {}", status.error_message())
          .WithHint("repeat this; a request that it had taken is not lost");
  }
}

}  // namespace csi_shim
