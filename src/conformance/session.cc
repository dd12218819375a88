#include "conformance/session.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include "base/text.h"

namespace csi_shim::conformance {
namespace {

constexpr std::size_t kLongestShown = 600;
constexpr std::size_t kDistinctiveLength = 8;

std::string RandomToken() { return fmt::format("{:08x}", std::random_device()()); }

// Drivers take more than credentials as secrets. Any key that we do not know counts as one.
bool IsSetting(const std::string& key, const std::string& value) {
  constexpr auto kEndings =
      std::to_array<std::string_view>({"address", "bucket", "endpoint", "host", "hostname",
                                       "provider", "region", "server", "url", "zone"});
  return value.find_first_of("@?") == std::string::npos &&
         std::ranges::any_of(
             kEndings, [&](std::string_view ending) { return ToLower(key).ends_with(ending); });
}

}  // namespace

std::optional<std::string> Bait::FindIn(std::string_view text) const {
  for (const auto& [name, detector] : detectors) {
    if (detector.Redact(text) != text) return name;
  }
  return std::nullopt;
}

Session::Session(const Options& run_options, const Call& call)
    : options(run_options),
      stop(call.stop),
      token(RandomToken()),
      patience(call.timeout),
      node(options.endpoint) {
  if (options.controller_endpoint) controller.emplace(*options.controller_endpoint);
  const auto watch = [&](Bait& bait, const std::string& name, const std::string& value) {
    const Secrets one(StringMap{{"", value}});
    redactor.AddSecrets(one);
    // A short value, such as a user's name, turns up by chance.
    if (value.size() >= kDistinctiveLength) bait.detectors[name].AddSecrets(one);
  };
  for (Bait* bait : {&secret, &mount_flag}) bait->value = "bait" + RandomToken() + RandomToken();
  watch(secret, "a secret of our own making", secret.value);
  watch(mount_flag, "the value of a mount flag", mount_flag.value);
  kind = {options.volume_options.block.value_or(false),
          options.volume_options.fs_type.value_or("")};
  std::vector all_secrets = {&options.secrets, &options.controller_secrets};
  for (const auto& [method, secrets] : options.secrets_by_method) all_secrets.push_back(&secrets);
  for (const Secrets* secrets : all_secrets) {
    for (const auto& [key, value] : secrets->Reveal()) {
      watch(IsSetting(key, value) ? setting : secret, "the secret " + Quoted(key), value);
    }
  }
  if (options.reveals) return;
  const VolumeOptions& asked = options.volume_options;
  redactor.AddContext(asked.context.value_or(StringMap()));
  redactor.AddContext(asked.publish_context.value_or(StringMap()));
  for (const std::string& list : asked.mount_flags.value_or(std::vector<std::string>())) {
    for (const std::string_view flag : Split(list, ',')) {
      if (flag.find('=') != std::string_view::npos) redactor.AddMountFlags({std::string(flag)});
    }
  }
}

DriverSocket& Session::SocketFor(Rpc rpc) {
  return controller && InfoOf(rpc).service.ends_with("Controller") ? *controller : node;
}

bool Session::IsKnown(const Verdict& verdict) const {
  const auto found = failed.find(verdict.obstacle());
  return found != failed.end() && found->second == verdict.code();
}

std::string Session::Clean(std::string_view text) const { return Printable(redactor.Redact(text)); }

std::string Session::Show(std::string_view text) const {
  std::string shown = redactor.Redact(text);
  if (shown.size() > kLongestShown) shown = shown.substr(0, kLongestShown) + "...";
  return Printable(shown);
}

std::string Session::OutputFile() const {
  if (options.driver_log) return options.driver_log->str();
  return process ? process->OutputFile() : "";
}

std::uint64_t Session::OutputSize() const {
  std::error_code missing;
  const std::uintmax_t size = std::filesystem::file_size(OutputFile(), missing);
  return missing ? 0 : size;
}

std::string Session::Output(std::uint64_t from) const {
  std::ostringstream text;
  text << std::ifstream(OutputFile()).seekg(static_cast<std::streamoff>(from)).rdbuf();
  return text.str();
}

std::string Session::CallCommand(Rpc rpc, Subject subject) const {
  VolumeRequest& request = subject.request;
  Redactor hidden = redactor;
  if (!options.reveals) {
    for (const StringMap* context : {&request.context, &request.publish_context})
      hidden.AddContext(*context);
  }
  for (StringMap* map : {&request.context, &request.publish_context}) {
    for (auto& entry : *map) entry.second = hidden.Redact(entry.second);
  }
  for (auto& entry : subject.parameters) entry.second = redactor.Redact(entry.second);
  for (std::string& flag : request.mount_flags) flag = redactor.Redact(flag);
  // A driver may copy a secret into an id.
  if (secret.FindIn(subject.id())) request.volume.handle = redactor.Redact(subject.id());
  const std::string with_secrets = RequestFor(rpc, subject);
  request.secrets = subject.controller_secrets = {};
  subject.secrets_by_method.clear();
  const std::string json = RequestFor(rpc, subject);

  const bool is_of_controller = InfoOf(rpc).service.ends_with("Controller");
  const VolumeOptions& asked = options.volume_options;
  const auto& secrets = is_of_controller && asked.controller_secrets_path
                            ? asked.controller_secrets_path
                            : asked.secrets_path;
  const Endpoint socket =
      is_of_controller ? options.controller_endpoint.value_or(options.endpoint) : options.endpoint;
  return fmt::format("csi-shim call {} {} --endpoint {}{}", MethodOf(rpc), ShellQuoted(json),
                     ShellQuoted(socket.str()),
                     secrets && json != with_secrets ? " --secrets " + ShellQuoted(*secrets) : "");
}

std::string Session::LastWords() const {
  const std::string all = redactor.Redact(Trim(Output()));
  if (all.empty()) return "";
  return "; its output ends: " +
         Printable(all.substr(all.size() - std::min(all.size(), kLongestShown)));
}

Result<void> Session::RestartDriver(const Call& call) {
  process->Kill();
  node.HangUp();
  if (controller) controller->HangUp();
  waited_until_ready = false;
  return process->Start(call);
}

}  // namespace csi_shim::conformance
