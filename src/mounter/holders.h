// Who else still has a volume, although no record says so. The engine, doctor and the volume plugin
// all ask here.
#pragma once

#include "kernel_view/footprint_holders.h"
#include "model/state.h"
#include "mounter/parts.h"
#include "planner/facts.h"

namespace csi_shim {

// Whether it is some volume's staging path or target, or a driver's own workings.
bool IsAccountedFor(const MounterParts& parts, const MountEntry& mount);

// Whether `mount` is a bind of what another volume has mounted.
Result<bool> ShowsAnotherVolume(const MounterParts& parts, const VolumeState& state,
                                const MountEntry& mount);

// What would have to be free once the volume's mounts at or under `leaving` are gone: what those
// show now, and what the records say that they showed. The arguments outlive the searches.
Result<std::vector<HolderSearch>> SearchesFor(const MounterParts& parts, const VolumeState& state,
                                              const std::vector<AbsolutePath>& leaving,
                                              bool is_before_call);

// Enough for FindBindsOf.
HolderSearch BindSearch(const MounterParts& parts, const MountEntry& ours);

// What holds a restage: a bind that someone made in our namespace. Containers are left their
// copies, since the volume stays in use.
Result<Holders> FindBinds(const MounterParts& parts, const VolumeState& state);

// What holds the reverse call for `path`, which could cut a holder off. `target` leaves too.
Result<Holders> FindHoldersBeforeCall(const MounterParts& parts, const VolumeState& state,
                                      const AbsolutePath& path,
                                      const std::optional<AbsolutePath>& target);

// What holds the record, once all of the volume's mounts are gone.
Result<Holders> FindHoldersAfterCalls(const MounterParts& parts, const VolumeState& state);

}  // namespace csi_shim
