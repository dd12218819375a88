// Format 1, read into today's types. Nothing else knows its names or its encodings. A record of
// format 2 outranks its files here, which go once that is durable.
#pragma once

#include <string>
#include <vector>

#include "model/state.h"
#include "store/state_root.h"

namespace csi_shim {

// Adds the records that `state` lacks, from `names`: the sorted entries of the volume's directory
// that are not format 2's. Each becomes an outdated file of its record, or else of the stage.
void ReadFormat1(const StateRoot& root, const std::vector<std::string>& names, VolumeState& state);

// The files that say that a volume is attached, has a live target, or is to grow.
AbsolutePath Format1Attachment(const Layout& layout, const VolumeKey& key);
AbsolutePath Format1Target(const Layout& layout, const VolumeKey& key, std::string_view hash);
AbsolutePath Format1Growth(const Layout& layout, const VolumeKey& key);

// What was added to the name of a desired mount's file, and of a withdrawn one's.
inline constexpr std::string_view kFormat1Desired = ".want.json";
inline constexpr std::string_view kFormat1Withdrawn = ".drop.json";

void RemoveFormat1SyncMarks(const StateRoot& root);

}  // namespace csi_shim
