// The phrases that several checks share.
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

// Such as "pod shop/a, pod shop/b and 3 more". Empty for none.
std::string ListPods(const std::vector<Pod>& pods);

}  // namespace csi_shim::doctor
