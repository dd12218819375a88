// The names that volumes have beside their handles: the one that `create` was given, and those by
// which Docker or Podman know them.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "model/state.h"
#include "store/state_root.h"

namespace csi_shim {

// What both engines allow for a local volume. Such a name is safe as a file's.
Result<void> CheckPluginVolumeName(std::string_view name);

// These three take a name that has passed that check. Only the root's daemon writes, and what it
// has written or removed is durable.
Stored<PluginVolume> ReadPluginVolume(const StateRoot& root, std::string_view name);
Result<void> SavePluginVolume(StateRoot& root, std::string_view name, const PluginVolume& record);
Result<void> RemovePluginVolume(StateRoot& root, std::string_view name);

// Those that lack `handle` may be left out.
Result<std::map<std::string, Stored<PluginVolume>>> ReadPluginVolumes(const StateRoot& root,
                                                                      std::string_view handle = "");

// A name outlives its volume, so that a repeated delete does not take it for some other's handle.
Result<void> RetireName(StateRoot& root, const std::string& driver, std::string_view name);
Result<bool> IsRetiredName(const StateRoot& root, const std::string& driver, std::string_view name);

// The index that spares a search by name from reading every record. An entry is only a hint, and
// comes before its record. A name that is its volume's handle needs none.
Result<void> IndexName(StateRoot& root, const CreationRecord& record);
Result<void> UnindexName(StateRoot& root, const CreationRecord& record);
// For a root of format 1, which has no index.
Result<void> IndexAllNames(StateRoot& root);

// The volumes that have this name beside their handle, with an engine's first.
Result<std::vector<VolumeId>> ReadVolumesNamed(const StateRoot& root, std::string_view name);

// Every name of either kind, with the engines' first. It reads a record of each volume.
Result<std::multimap<VolumeId, std::string>> ReadVolumeNames(const StateRoot& root);

}  // namespace csi_shim
