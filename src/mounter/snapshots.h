// Snapshots, and the sources of copies. The driver does the work, and we keep the names. None of
// this takes a volume's lock, so a slow snapshot holds up no mount.
#pragma once

#include <vector>

#include "model/copies.h"
#include "mounter/driver_session.h"

namespace csi_shim {

// Returns once it is ready. A repeat copies nothing.
Result<SnapshotInfo> TakeSnapshot(const MounterParts& parts, const VolumeId& volume,
                                  const std::string& name, const StringMap& parameters,
                                  const VolumeOptions& options, const Operation& operation);

// The oldest comes first. `volume` is a handle or a name, or empty for all.
Result<std::vector<SnapshotInfo>> ListSnapshots(const MounterParts& parts,
                                                const std::optional<std::string>& driver,
                                                const std::string& volume);

// Deletes the one that has that name or handle. With `driver`, text that no record has, or has had,
// is that driver's handle. Gives nothing if there is no such snapshot.
Result<std::optional<SnapshotInfo>> DeleteSnapshot(const MounterParts& parts,
                                                   const std::optional<std::string>& driver,
                                                   const std::string& text,
                                                   const VolumeOptions& options,
                                                   const Operation& operation);

// Sets the source of `storage` from names or handles, and gives the driver, unless none is known.
struct SourceNames {
  std::optional<std::string> driver;
  std::optional<std::string> volume;
  std::optional<std::string> snapshot;
};
Result<std::optional<std::string>> ResolveSource(const MounterParts& parts,
                                                 const SourceNames& names, StorageRequest& storage);

// The rest are for Mounter's operations on storage.

Result<std::shared_ptr<Provisioner>> RequireProvisioner(DriverSession& driver);
// The specification's limits.
Result<void> CheckNewName(std::string_view name, std::string_view noun);
// What our records know of a copy's source, once a volume is synced or a snapshot is ready.
Result<std::optional<CreationRecord>> PrepareSource(const MounterParts& parts,
                                                    const std::string& driver,
                                                    const StorageRequest& storage,
                                                    const Operation& operation);
// Refuses while a copy of that volume or snapshot was never confirmed: only its repeat can find it.
Result<void> CheckNoCopyIsPending(const MounterParts& parts, const VolumeId& source,
                                  bool is_snapshot);

}  // namespace csi_shim
