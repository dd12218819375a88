#include "volume_plugin/user_count.h"

#include <algorithm>

#include "base/encoding.h"

namespace csi_shim::plugin {

UserCount::UserCount(StateRoot& root, std::string_view name)
    : root_(root),
      directory_(root.layout().PluginUsers()),
      prefix_(fmt::format("{}.{}.", root.boot_id(), Sha256Hex(name))) {}

std::string UserCount::PrefixOf(std::string_view id) const { return prefix_ + Sha256Hex(id) + "."; }

Result<std::vector<std::string>> UserCount::FilesStartingWith(const std::string& prefix) const {
  std::vector<std::string> files = CSI_TRY(root_.disk().List(directory_));
  std::erase_if(files, [&](const std::string& file) { return !file.starts_with(prefix); });
  return files;
}

Result<std::size_t> UserCount::Read() const { return In(CSI_TRY(root_.disk().List(directory_))); }

std::size_t UserCount::In(const std::vector<std::string>& sorted_files) const {
  const auto start = [&](std::string_view file) { return file.substr(0, prefix_.size()); };
  return std::ranges::equal_range(sorted_files, std::string_view(prefix_), {}, start).size();
}

Result<void> UserCount::Add(std::string_view id) const {
  const std::vector<std::string> taken = CSI_TRY(FilesStartingWith(PrefixOf(id)));
  std::size_t number = 0;
  while (std::ranges::binary_search(taken, PrefixOf(id) + std::to_string(number))) ++number;
  CSI_TRY(root_.MakeDirectory(directory_));
  CSI_TRY(root_.disk().Write(directory_ / (PrefixOf(id) + std::to_string(number)), "", {0600}));
  return root_.disk().Sync(directory_);
}

Result<void> UserCount::Subtract(std::string_view id) const {
  const std::vector<std::string> files = CSI_TRY(FilesStartingWith(PrefixOf(id)));
  if (files.empty()) return {};
  CSI_TRY(root_.disk().Unlink(directory_ / files.back()));
  return root_.disk().Sync(directory_);
}

Result<void> UserCount::Clear() const {
  const std::vector<std::string> files = CSI_TRY(FilesStartingWith(prefix_));
  for (const std::string& file : files) CSI_TRY(root_.disk().Unlink(directory_ / file));
  return files.empty() ? Result<void>() : root_.disk().Sync(directory_);
}

Result<void> UserCount::ForgetEarlierBoots(StateRoot& root) {
  const AbsolutePath directory = root.layout().PluginUsers();
  const std::vector<std::string> files = CSI_TRY(root.disk().List(directory));
  for (const std::string& file : files) {
    if (!file.starts_with(root.boot_id())) CSI_TRY(root.disk().Unlink(directory / file));
  }
  return {};
}

}  // namespace csi_shim::plugin
