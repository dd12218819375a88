#pragma once

#include <optional>

#include "model/request.h"
#include "mounter/parts.h"

namespace csi_shim {

class Job;
struct Request;

// The operations of the command and the library. Each locks the volume, hands a goal to a Job, and
// undoes a mount that fails for good. All are idempotent. Thread-safe.
class Mounter {
 public:
  explicit Mounter(MounterParts parts) : parts_(std::move(parts)) {}

  const MounterParts& parts() const { return parts_; }

  // Attaches, stages and publishes, as far as the driver and the volume's state need.
  Result<Outcome> Mount(const MountRequest& request, const Operation& operation) const;
  // Unpublishes, and after the last target undoes what Mount did.
  Result<Outcome> Unmount(const AbsolutePath& target, const Operation& operation) const;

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

  // The handle of `named` is the name to create. A copy is like its source in all that is left out.
  Result<NewVolume> Create(const VolumeId& named, StorageRequest storage, VolumeOptions options,
                           const Operation& operation) const;
  // Makes Delete refuse, unless it is forced; or takes that back.
  Result<void> Protect(const VolumeId& volume, bool is_protected, const Operation& operation) const;
  // Refused while a container engine has the volume, unless under `engines_name` alone. For a copy
  // that was never confirmed, the handle is its name.
  Result<void> Delete(const VolumeId& volume, const VolumeOptions& options,
                      const Operation& operation, std::string_view engines_name = "") const;
  Result<ExpandOutcome> Expand(const VolumeId& volume, std::int64_t bytes,
                               const VolumeOptions& options, const Operation& operation) const;
  // The node's half of Expand, for storage that someone else has grown.
  Result<ExpandOutcome> ExpandOnNode(const VolumeId& volume, std::int64_t bytes,
                                     const VolumeOptions& options,
                                     const Operation& operation) const;
  // Takes no lock and writes nothing.
  Result<VolumeStats> Stats(const VolumeId& volume, const Operation& operation) const;
  // For records that have been read already.
  Result<VolumeStats> Stats(const VolumeId& volume, VolumeState state,
                            const Operation& operation) const;

 private:
  // Locks the volume, unless it is a dry run, and runs `work` on a job for it. Errors start with
  // `action` and the volume's name.
  Result<Outcome> RunLocked(std::string_view action, const Request& request,
                            const Operation& operation,
                            const std::function<Result<void>(Job&)>& work) const;

  Result<NewVolume> CreateAndRemember(const VolumeId& named, StorageRequest storage,
                                      const VolumeOptions& options,
                                      const Operation& operation) const;
  // Gives the volume that a pending copy of that name stands for, or else `volume`.
  Result<std::optional<VolumeId>> SettlePendingCopy(const VolumeId& volume,
                                                    const Operation& operation) const;

  MounterParts parts_;
};

}  // namespace csi_shim
