#include "doctor/wording.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"

namespace csi_shim::doctor {

std::string VolumeAt(const Site& site) {
  const auto volume = site.volume == nullptr ? std::nullopt : site.volume->Identify();
  return volume ? DisplayName(*volume) : "an unknown volume";
}

std::optional<std::string> SafeSourceOf(const MountEntry& mount) {
  // Passwords and keys come as user:password@host, key=value or a URL's query.
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("/._-:[]").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  return std::ranges::all_of(mount.source, is_plain) ? std::optional(mount.source) : std::nullopt;
}

std::string DescribeMount(const MountEntry& mount) {
  return fmt::format("{} ({}{})", SafeSourceOf(mount).value_or("[source withheld]"), mount.fs_type,
                     mount.read_only ? ", read-only" : "");
}

std::string ListPods(const std::vector<Pod>& pods) {
  constexpr std::size_t kMostNamed = 5;
  std::vector<std::string> labels;
  for (std::size_t i = 0; i < std::min(pods.size(), kMostNamed); ++i)
    labels.push_back(pods[i].Label());
  const std::size_t more = pods.size() - labels.size();
  return Join(labels, ", ") + (more > 0 ? fmt::format(" and {} more", more) : "");
}

}  // namespace csi_shim::doctor
