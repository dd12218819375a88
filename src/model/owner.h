#pragma once

#include <string>
#include <string_view>

namespace csi_shim {

// The owner of all that one-shot commands, the library and a kubelet do.
inline constexpr std::string_view kManualOwner = "manual";
// That, or an agent that embeds the library and has given itself a name. The daemon leaves them
// alone.
inline bool IsManual(std::string_view owner) {
  return owner.substr(0, owner.find('/')) == kManualOwner;
}

// Who took a step. One that was asked for by name is pinned: no unmount undoes it.
struct Ownership {
  std::string owner{kManualOwner};
  bool pinned = false;

  friend bool operator==(const Ownership&, const Ownership&) = default;
};

}  // namespace csi_shim
