#include "conformance/session.h"

#include <random>

#include "base/text.h"

namespace csi_shim::conformance {
namespace {

constexpr std::size_t kLongestShown = 600;
constexpr std::size_t kDistinctiveLength = 8;

std::string RandomToken() { return fmt::format("{:08x}", std::random_device()()); }

// A short value, such as a user's name, turns up by chance.
Secrets DistinctiveAmong(const Secrets& secrets) {
  StringMap values = secrets.Reveal();
  std::erase_if(values, [](const auto& entry) { return entry.second.size() < kDistinctiveLength; });
  return Secrets(std::move(values));
}

}  // namespace

Session::Session(const Options& run_options, const Call& call)
    : options(run_options),
      stop(call.stop),
      token(RandomToken()),
      patience(call.timeout),
      node(options.endpoint) {
  if (options.controller_endpoint) controller.emplace(*options.controller_endpoint);
  for (Bait* bait : {&secret, &mount_flag}) {
    bait->value = "bait" + RandomToken() + RandomToken();
    const Secrets as_secret(StringMap{{"", bait->value}});
    bait->detector.AddSecrets(as_secret);
    redactor.AddSecrets(as_secret);
  }
  for (const Secrets* secrets : {&options.secrets, &options.controller_secrets}) {
    secret.detector.AddSecrets(DistinctiveAmong(*secrets));
    redactor.AddSecrets(*secrets);
  }
  if (!options.volume_options.mount_flags) return;
  for (const std::string& list : *options.volume_options.mount_flags) {
    for (const std::string_view flag : Split(list, ',')) {
      if (flag.find('=') != std::string_view::npos) redactor.AddMountFlags({std::string(flag)});
    }
  }
}

DriverSocket& Session::SocketFor(Rpc rpc) {
  return controller && InfoOf(rpc).service == "Controller" ? *controller : node;
}

std::string Session::Show(std::string_view text) const {
  std::string shown = redactor.Redact(text);
  if (shown.size() > kLongestShown) shown = shown.substr(0, kLongestShown) + "...";
  return Printable(shown);
}

std::string Session::LastWords() const {
  if (!process) return "";
  const auto output = process->Output();
  if (!output || Trim(*output).empty()) return "";
  const std::string all = redactor.Redact(Trim(*output));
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
