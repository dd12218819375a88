#pragma once

#include <map>
#include <memory>

#include "base/log.h"
#include "model/redaction.h"
#include "model/state.h"
#include "mounter/parts.h"

namespace csi_shim {

// Every call of a driver passes here. `send` gets the call with its deadline, and `redact` makes
// what the driver said safe to show.
template <typename Send>
auto CallDriver(const MounterParts& parts, const std::string& driver, std::string_view name,
                const Call& call, const Send& send,
                const std::function<std::string(const Error&)>& redact) {
  const TimePoint start = std::chrono::steady_clock::now();
  auto result = send(call);
  if (!result) {
    Error error = result.error();
    error.message = redact(error);
    result = std::move(error);
  }
  Log(LogLevel::kDebug, "{} with {}: {}", name, driver,
      result ? "done" : NameOf(result.error().code));
  if (parts.hooks.on_call) {
    parts.hooks.on_call(driver, name, std::chrono::steady_clock::now() - start,
                        result ? nullptr : &result.error());
  }
  return result;
}

// One operation's dealings with one volume's driver: finding it, the options and secrets to send,
// and keeping those out of what it answers. Writes nothing. For one thread.
class DriverSession {
 public:
  // All three outlive it. `volume` is unset when no readable record names one.
  DriverSession(const MounterParts& parts, const Operation& operation, const VolumeState& state,
                std::optional<VolumeId> volume);

  const VolumeId& volume() const { return volume_.value(); }
  const Settings& settings() const { return settings_; }
  // Empty until the driver has been found.
  std::string endpoint() const { return driver_ ? driver_->endpoint() : ""; }

  // Each is found once.
  Result<Driver*> FindDriver();
  Result<Attacher*> FindAttacher();  // Null if the driver does not attach.
  Result<std::shared_ptr<Provisioner>> FindProvisioner();

  // Sets settings() from `asked` and the records.
  Result<void> ResolveOptions(const VolumeOptions& asked);
  // The same for a call of the controller, which works with no node service too.
  Result<void> ResolveOptionsFor(const Provisioner& controller, const VolumeOptions& asked);
  // For an operation that sends no options, and so depends on none.
  void ResolveSecrets(const VolumeOptions& asked);

  Result<Secrets> ReadSecrets(SecretsUse use);
  // The target's own if it has any, and else the volume's.
  Result<Secrets> ReadPublishSecrets(const AbsolutePath& target, const TargetOptions& options);
  Result<VolumeRequest> BuildRequest(SecretsUse use);
  Result<VolumeRequest> BuildPublishRequest(const TargetBody& target);

  // The name by which the driver knows a path of this volume.
  AbsolutePath PathForDriver(const AbsolutePath& path) const;

  auto Send(std::string_view name, const auto& send) {
    return CallDriver(parts_, volume().driver, name, operation_.call, send,
                      [this](const Error& error) { return Redact(error.message); });
  }

  // A driver's words, without the secrets, flags and context that it was ever given.
  std::string Redact(std::string_view text);

 private:
  Result<VolumeRequest> BuildRequestWith(SecretsUse use, Result<Secrets> secrets);

  Result<DriverQuery> Query() const;

  const MounterParts& parts_;
  const Operation& operation_;
  const VolumeState& state_;
  std::optional<VolumeId> volume_;
  bool is_kubelets_;
  Settings settings_;
  std::shared_ptr<Driver> driver_;
  std::optional<std::shared_ptr<Attacher>> attacher_;
  std::map<std::string, Secrets> secrets_;  // Read once, since a path may be a pipe.
  Redactor redactor_;
};

}  // namespace csi_shim
