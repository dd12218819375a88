// The phrases and the suggested commands that several checks share. Commands are quoted for the
// shell.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "doctor/survey.h"

namespace csi_shim::doctor {

// Such as "ebs/vol-7", or "an unknown volume".
std::string VolumeAt(const Site& site);

// Such as "/dev/sdb (ext4)". A source that could hold a credential is left out.
std::string DescribeMount(const MountEntry& mount);
std::optional<std::string> SafeSourceOf(const MountEntry& mount);

// csi-shim on the surveyed root, with `words` as they are.
std::string ShimCommand(const Survey& survey, std::string_view words);
// A program's words, and then a path.
std::string CommandOn(std::string_view words, const AbsolutePath& path);

// Takes down a target, or a stage together with its targets.
std::string TeardownCommand(const Survey& survey, const Site& site);

}  // namespace csi_shim::doctor
