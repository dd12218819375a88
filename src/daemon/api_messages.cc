#include "daemon/api_messages.h"

#include <tuple>

#include "base/check.h"
#include "base/text.h"
#include "library/user_input.h"
#include "model/options.h"

namespace csi_shim {
namespace {

// Protobuf rejects a whole message over one string that is not UTF-8, as a path on disk may be.
std::string Sendable(const std::string& text) { return IsUtf8(text) ? text : Printable(text); }

ListedState StateNamed(std::string_view name) {
  for (int value = 0; value <= static_cast<int>(ListedState::kReleased); ++value) {
    if (NameOf(static_cast<ListedState>(value)) == name) return static_cast<ListedState>(value);
  }
  return ListedState::kUncertain;
}

// The daemon's working directory means nothing to its callers.
Result<void> CheckAbsolute(const std::string& path) {
  if (path.empty() || path.starts_with('/') || path.starts_with("unix:///") ||
      (path.starts_with("unix:/") && !path.starts_with("unix://"))) {
    return {};
  }
  return Usage("the paths of secrets and of endpoints must be absolute");
}

using Field = google::protobuf::FieldDescriptor;

const Field* FieldFor(std::string_view key) {
  const Field* field = api::MountSpec::descriptor()->FindFieldByCamelcaseName(std::string(key));
  CSI_CHECK(field != nullptr);
  return field;
}

template <typename T>
void WriteField(api::MountSpec& spec, const Field* field, const T& value) {
  const auto* reflection = api::MountSpec::GetReflection();
  if constexpr (std::is_same_v<T, bool>) {
    reflection->SetBool(&spec, field, value);
  } else if constexpr (std::is_same_v<T, std::uint32_t>) {
    reflection->SetUInt32(&spec, field, value);
  } else if constexpr (std::is_same_v<T, AccessMode>) {
    reflection->SetString(&spec, field, std::string(NameOf(value)));
  } else if constexpr (std::is_same_v<T, std::string>) {
    reflection->SetString(&spec, field, value);
  } else if constexpr (std::is_same_v<T, StringMap>) {
    for (const auto& [key, text] : value) {
      auto* entry = reflection->AddMessage(&spec, field);
      entry->GetReflection()->SetString(entry, field->message_type()->map_key(), key);
      entry->GetReflection()->SetString(entry, field->message_type()->map_value(), text);
    }
  } else {
    for (const std::string& item : value) reflection->AddString(&spec, field, item);
  }
}

// An empty text, list or map is unset.
template <typename T>
Result<void> ReadField(const api::MountSpec& spec, const Field* field, std::optional<T>& value) {
  const auto* reflection = api::MountSpec::GetReflection();
  const int count =
      field->is_repeated() ? reflection->FieldSize(spec, field) : reflection->HasField(spec, field);
  for (int i = 0; i < count; ++i) {
    if (!value) value.emplace();
    if constexpr (std::is_same_v<T, bool>) {
      value = reflection->GetBool(spec, field);
    } else if constexpr (std::is_same_v<T, std::uint32_t>) {
      value = reflection->GetUInt32(spec, field);
    } else if constexpr (std::is_same_v<T, StringMap>) {
      const auto& entry = reflection->GetRepeatedMessage(spec, field, i);
      (*value)[entry.GetReflection()->GetString(entry, field->message_type()->map_key())] =
          entry.GetReflection()->GetString(entry, field->message_type()->map_value());
    } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
      value->push_back(reflection->GetRepeatedString(spec, field, i));
    } else {
      return ParseOption(reflection->GetString(spec, field), value);
    }
  }
  return {};
}

constexpr auto kRemedyMetadata = std::to_array<std::pair<const char*, std::string Remedy::*>>(
    {{"remedy-operation", &Remedy::operation},
     {"remedy-option", &Remedy::option},
     {"remedy-subject-bin", &Remedy::subject}});

}  // namespace

void ToMessage(const DesiredMount& mount, api::MountSpec& spec) {
  const MountRequest& request = mount.request;
  spec.set_driver(request.volume.driver);
  spec.set_volume(request.volume.handle);
  spec.set_target(request.target.str());
  spec.set_endpoint(mount.endpoints.node);
  spec.set_controller_endpoint(mount.endpoints.controller);
  spec.set_this_boot_only(mount.only_in_boot.has_value());
  const auto write = [&](const auto& option, const auto& value) {
    if (value) WriteField(spec, FieldFor(option.key), *value);
    return Result<void>();
  };
  std::ignore = ForEachOption(request.options, write);
  std::ignore = ForEachTargetOption(request.target_options, write);
}

Result<DesiredMount> OptionsFrom(const api::MountSpec& spec) {
  DesiredMount mount;
  MountRequest& request = mount.request;
  const auto read = [&](const auto& option, auto& value) {
    const Field* field = FieldFor(option.key);
    const auto absolute =
        option.IsPath() ? CheckAbsolute(api::MountSpec::GetReflection()->GetString(spec, field))
                        : Result<void>();
    return absolute ? ReadField(spec, field, value) : absolute;
  };
  CSI_TRY(ForEachOption(request.options, read));
  CSI_TRY(ForEachTargetOption(request.target_options, read));
  CSI_TRY(CheckAbsolute(spec.endpoint()));
  CSI_TRY(CheckAbsolute(spec.controller_endpoint()));
  request.volume = {FullDriverName(spec.driver()), spec.volume()};
  request.options = CSI_TRY(Normalize(std::move(request.options)));
  request.target_options = CSI_TRY(Normalize(std::move(request.target_options)));
  mount.endpoints = CSI_TRY(Normalize(Endpoints{spec.endpoint(), spec.controller_endpoint()}));
  if (spec.this_boot_only()) mount.only_in_boot.emplace();
  return mount;
}

Result<DesiredMount> FromMessage(const api::MountSpec& spec) {
  DesiredMount mount = CSI_TRY(OptionsFrom(spec));
  mount.request.target = CSI_TRY(AbsolutePath::Parse(spec.target()));
  return mount;
}

void ToMessage(const VolumeStats& stats, api::StatsResponse& response) {
  const auto copy = [](const Amounts& amounts, api::StatsResponse::Amounts& message) {
    message.set_total(amounts.total);
    message.set_used(amounts.used);
    message.set_available(amounts.available);
  };
  if (stats.bytes) copy(*stats.bytes, *response.mutable_bytes());
  if (stats.inodes) copy(*stats.inodes, *response.mutable_inodes());
  if (!stats.condition) return;
  response.mutable_condition()->set_abnormal(stats.condition->abnormal);
  response.mutable_condition()->set_message(Sendable(stats.condition->message));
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
      .state = StateNamed(volume.state()),
      .in_use = volume.in_use(),
      .problem = volume.problem(),
      .last_error = volume.last_error()};
  if (const auto key = VolumeKey::Of({volume.driver(), volume.volume()})) {
    report.key = *key;
    report.volume = {volume.driver(), volume.volume()};
  }
  if (volume.has_attached()) report.attached = volume.attached();
  for (const api::Target& target : volume.targets()) {
    report.targets.push_back(
        {target.path(), StateNamed(target.state()), target.read_only(), target.owner()});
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

grpc::Status ToStatus(grpc::ServerContext& context, const Result<void>& result) {
  if (result) return grpc::Status::OK;
  if (const auto& remedy = result.error().remedy) {
    for (const auto& [key, member] : kRemedyMetadata)
      context.AddTrailingMetadata(key, *remedy.*member);
  }
  if (const int status = result.error().grpc_status)
    context.AddTrailingMetadata("driver-status", std::to_string(status));
  const ErrorCode code = result.error().code;
  return {code == ErrorCode::kUsage     ? grpc::INVALID_ARGUMENT
          : code == ErrorCode::kRefused ? grpc::FAILED_PRECONDITION
          : code == ErrorCode::kRetry   ? grpc::UNAVAILABLE
                                        : grpc::INTERNAL,
          Describe(result.error())};
}

Result<void> FromStatus(const grpc::ClientContext& context, const grpc::Status& status) {
  const auto answered = [&](ErrorCode code) {
    Remedy remedy;
    const auto& metadata = context.GetServerTrailingMetadata();
    for (const auto& [key, member] : kRemedyMetadata) {
      const auto found = metadata.find(key);
      if (found != metadata.end())
        (remedy.*member).assign(found->second.data(), found->second.size());
    }
    const Error error = {code, status.error_message()};
    return remedy.operation.empty() && remedy.option.empty() ? error : error.WithHint("", remedy);
  };
  switch (status.error_code()) {
    case grpc::OK:
      return {};
    case grpc::INVALID_ARGUMENT:
      return answered(ErrorCode::kUsage);
    case grpc::FAILED_PRECONDITION:
      return answered(ErrorCode::kRefused);
    case grpc::INTERNAL:
      return answered(ErrorCode::kFailed);
    default:
      return Retry("the daemon did not answer: {}", status.error_message())
          .WithHint("repeat this; a request that it had taken is not lost");
  }
}

}  // namespace csi_shim
