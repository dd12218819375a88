#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "store/state_root.h"
#include "volume/driver.h"
#include "volume/host.h"
#include "volume/planner.h"

namespace csi_shim {

// Each may be empty. They run under the volume's lock.
struct MounterHooks {
  // After the record is durable and before the driver is called. An error aborts the stage.
  std::function<Result<void>(const VolumeId&, const VolumeState&)> on_in_use;
  // Once the record's removal is durable.
  std::function<void(const VolumeId&, const VolumeState&)> on_free;
  std::function<void(const VolumeId&, Step, std::chrono::nanoseconds, const Result<void>&)> on_step;
};

// All of them outlive the mounter.
struct MounterParts {
  StateRoot& root;
  const MountTable& mounts;
  Host& host;
  DriverSource& drivers;
  SecretsSource& secrets;
  MounterHooks hooks;
};

// Who asks, and how.
struct Operation {
  Call call;
  Endpoints endpoints;
  std::string owner{kManualOwner};
  bool dry_run = false;
  // In a teardown: drop a record that the driver will not confirm, if nothing is mounted.
  bool force = false;
  // In a teardown: the secrets for the detach, when they are no longer where they were.
  std::optional<std::string> detach_secrets_path;
  // In a mount: a broken stage may be undone under its other targets. The caller mounts them again.
  bool may_interrupt_others = false;
  // Asked under the volume's lock before each step. False ends the operation there, with kRetry.
  std::function<bool()> is_still_wanted;
};

struct Outcome {
  std::optional<VolumeId> volume;  // Unset when no record names one.
  std::optional<AbsolutePath> staging_path;
  std::vector<Step> steps;         // Those taken, or in a dry run those planned.
  std::vector<std::string> notes;  // What the user should know although it worked.
};

struct ExpandOutcome {
  std::int64_t bytes = 0;
  bool waits_for_stage = false;  // The filesystem grows at the next stage.
};

// Takes volumes up and down. Every operation holds the volume's lock, reads its state under it, and
// for each step writes the intent, calls the driver, checks the kernel and writes the outcome. All
// are idempotent. Thread-safe.
class Mounter {
 public:
  explicit Mounter(MounterParts parts) : parts_(std::move(parts)) {}

  const MounterParts& parts() const { return parts_; }

  // Attaches, stages and publishes, as far as the driver and the volume's state need.
  Result<Outcome> Mount(const MountRequest& request, const Operation& operation) const;
  // Unpublishes, and after the last target undoes what Mount did. `volume` finds a released target
  // whose path another volume has taken since.
  Result<Outcome> Unmount(const AbsolutePath& target, const Operation& operation,
                          const std::optional<VolumeKey>& volume = std::nullopt) const;

  // One step each. What Attach and Stage do lasts until Detach and Unstage.
  Result<Outcome> Attach(const VolumeId& volume, const VolumeOptions& options, bool read_only,
                         const Operation& operation) const;
  Result<Outcome> Stage(const VolumeId& volume, const VolumeOptions& options,
                        const Operation& operation) const;
  Result<Outcome> Publish(const MountRequest& request, const Operation& operation) const;
  Result<Outcome> Unpublish(const AbsolutePath& target, const Operation& operation) const;
  Result<Outcome> Unstage(const VolumeId& volume, const Operation& operation) const;
  // Needs nothing but the vol_data.json beside the path.
  Result<Outcome> UnstagePath(const AbsolutePath& staging_path, const Operation& operation) const;
  Result<Outcome> Detach(const VolumeId& volume, const Operation& operation) const;

  // The handle of `named` is the name to create.
  Result<NewVolume> Create(const VolumeId& named, std::optional<std::int64_t> bytes,
                           const StringMap& parameters, const VolumeOptions& options,
                           const Operation& operation) const;
  Result<void> Delete(const VolumeId& volume, const VolumeOptions& options,
                      const Operation& operation) const;
  Result<ExpandOutcome> Expand(const VolumeId& volume, std::int64_t bytes,
                               const VolumeOptions& options, const Operation& operation) const;
  // Takes no lock and writes nothing.
  Result<VolumeStats> Stats(const VolumeId& volume, const Operation& operation) const;

 private:
  MounterParts parts_;
};

}  // namespace csi_shim
