#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "store/state_root.h"

namespace csi_shim::plugin {

// How many Mounts of one volume await their Unmount in this boot. Each is a file, so counting down
// works on a full disk. A change is durable when it returns. One thread at a time may make one.
class UserCount {
 public:
  UserCount(StateRoot& root, std::string_view name);

  Result<std::size_t> Read() const;
  // The same from a listing of Layout::PluginUsers, which can serve many volumes.
  std::size_t In(const std::vector<std::string>& sorted_files) const;
  // `id` is the engine's, which may use it for several Mounts.
  Result<void> Add(std::string_view id) const;
  // An id that is not counted changes nothing.
  Result<void> Subtract(std::string_view id) const;
  Result<void> Clear() const;

  // For all volumes.
  static Result<void> ForgetEarlierBoots(StateRoot& root);

 private:
  Result<std::vector<std::string>> FilesStartingWith(const std::string& prefix) const;
  std::string PrefixOf(std::string_view id) const;

  StateRoot& root_;
  AbsolutePath directory_;
  std::string prefix_;
};

}  // namespace csi_shim::plugin
