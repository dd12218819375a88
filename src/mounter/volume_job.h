#pragma once

#include <map>
#include <memory>

#include "mounter/mounter.h"
#include "store/locked_volume.h"
#include "volume/redaction.h"

namespace csi_shim {

// One operation on one locked volume: what its steps share.
class VolumeJob {
 public:
  // `volume` is what the caller named. Without it the job learns the name from the records, and
  // has none if they are damaged.
  VolumeJob(const MounterParts& parts, const Operation& operation, LockedVolume records,
            const std::optional<VolumeId>& volume);

  const MounterParts& parts() const { return parts_; }
  const Operation& operation() const { return operation_; }
  const Call& call() const { return operation_.call; }
  LockedVolume& records() { return records_; }
  const VolumeState& state() const { return records_.state(); }
  Outcome& outcome() { return outcome_; }

  bool HasName() const { return outcome_.volume.has_value(); }
  const VolumeId& volume() const { return outcome_.volume.value(); }
  // Such as "csi-shim unstage --driver ebs vol-7".
  std::string CommandFor(std::string_view name) const;

  // Each is found once. Finding one changes nothing, so do it before writing any record.
  Result<Driver*> FindDriver();
  Result<Attacher*> FindAttacher();  // Null if the driver does not attach.
  Result<std::shared_ptr<Provisioner>> FindProvisioner();

  // Settles the options for a job that goes up, from `asked` and the records. Writes nothing.
  Result<void> Settle(const VolumeOptions& asked);
  const Settings& settings() const { return settings_; }

  Result<Secrets> ReadSecrets(SecretsUse use);
  Result<VolumeRequest> BuildRequest(SecretsUse use);

  // A driver's words, without the secrets, flags and context that it was ever given.
  std::string Redact(std::string_view text);
  Error Redact(Error error);

  // Runs a step, reports it, and lists it in the outcome. A dry run only lists it.
  Result<void> Take(Step step, const std::function<Result<void>()>& run);

  // Removes the records that are no longer needed, whatever `result` is.
  Result<Outcome> Finish(const Result<void>& result);

 private:
  DriverQuery Query() const;

  const MounterParts& parts_;
  const Operation& operation_;
  LockedVolume records_;
  Outcome outcome_;
  Settings settings_;
  std::shared_ptr<Driver> driver_;
  std::optional<std::shared_ptr<Attacher>> attacher_;
  std::map<std::string, Secrets> secrets_;  // Read once, since a path may be a pipe.
  Redactor redactor_;
};

// Opens the records as `operation` asks: locked, or for a dry run not.
Result<LockedVolume> OpenRecords(const MounterParts& parts, const Operation& operation,
                                 const VolumeKey& key,
                                 const std::optional<AbsolutePath>& staging_path = std::nullopt);

// Runs `work` on a job for `volume`. Errors start with `action` and the volume's name.
Result<Outcome> RunJob(const MounterParts& parts, const Operation& operation,
                       std::string_view action, const VolumeId& volume,
                       const std::function<Result<void>(VolumeJob&)>& work);

}  // namespace csi_shim
