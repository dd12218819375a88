#include "store/volume_names.h"

#include <algorithm>
#include <cctype>

#include "base/encoding.h"
#include "base/text.h"
#include "os/atomic_file.h"
#include "store/record_file.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

AbsolutePath RetiredNameFile(const StateRoot& root, const std::string& driver,
                             std::string_view name) {
  return root.layout().DeletedNames() / Sha256Hex(fmt::format("{}^{}", driver, name));
}

}  // namespace

Result<void> CheckPluginVolumeName(std::string_view name) {
  constexpr std::size_t kLongest = 200;
  const auto is_alphanumeric = [](unsigned char letter) { return std::isalnum(letter) != 0; };
  const auto is_allowed = [&](char letter) {
    return is_alphanumeric(letter) || letter == '_' || letter == '.' || letter == '-';
  };
  if (!name.empty() && name.size() <= kLongest && is_alphanumeric(name.front()) &&
      std::ranges::all_of(name, is_allowed)) {
    return {};
  }
  return Usage(
      "{} is no volume's name, which is a letter or digit, then up to {} of those, '_', "
      "'.' and '-'",
      Quoted(name), kLongest - 1);
}

Stored<PluginVolume> ReadPluginVolume(const StateRoot& root, std::string_view name) {
  return ReadBody<PluginVolume>(root.disk(), root.layout().PluginVolumes() / name);
}

Result<void> SavePluginVolume(StateRoot& root, std::string_view name, const PluginVolume& record) {
  const AbsolutePath file = root.layout().PluginVolumes() / name;
  Result<void> saved = root.MakeDirectory(file.Parent());
  if (saved)
    saved = WriteDurably(root.disk(), file, TemporaryBeside(file), EncodeJson(record) + "\n", 0600);
  return saved ? saved : CannotRecord(saved.error());
}

Result<void> RemovePluginVolume(StateRoot& root, std::string_view name) {
  CSI_TRY(root.disk().Unlink(root.layout().PluginVolumes() / name));
  return root.disk().Sync(root.layout().PluginVolumes());
}

Result<std::map<std::string, Stored<PluginVolume>>> ReadPluginVolumes(const StateRoot& root) {
  std::map<std::string, Stored<PluginVolume>> volumes;
  const auto names = CSI_TRY(root.disk().List(root.layout().PluginVolumes()));
  for (const std::string& name : names) {
    if (CheckPluginVolumeName(name)) volumes[name] = ReadPluginVolume(root, name);
  }
  return volumes;
}

Result<void> RetireName(StateRoot& root, const std::string& driver, std::string_view name) {
  const AbsolutePath file = RetiredNameFile(root, driver, name);
  Result<void> saved = root.MakeDirectory(file.Parent());
  if (saved) saved = root.disk().Write(file, "", {0600});
  if (saved) saved = root.disk().Sync(file.Parent());
  return saved ? saved : CannotRecord(saved.error()).WithHint("delete it by its handle");
}

Result<bool> IsRetiredName(const StateRoot& root, const std::string& driver,
                           std::string_view name) {
  return CSI_TRY(root.disk().KindOf(RetiredNameFile(root, driver, name))) != FileKind::kMissing;
}

Result<std::multimap<VolumeId, std::string>> ReadVolumeNames(const StateRoot& root) {
  std::multimap<VolumeId, std::string> names;
  const auto of_engines = CSI_TRY(ReadPluginVolumes(root));
  for (const auto& [name, stored] : of_engines) {
    if (stored.body && !stored.body->volume.handle.empty())
      names.emplace(stored.body->volume, name);
  }
  const auto drivers = CSI_TRY(root.disk().List(root.layout().Volumes()));
  for (const std::string& driver : drivers) {
    // One driver's damaged directory must not hide the names of the others.
    const auto hashes = root.disk().List(root.layout().Volumes() / driver);
    if (!hashes) continue;
    for (const std::string& hash : *hashes) {
      const auto record = ReadCreation(root, VolumeKey::FromDirectories(driver, hash)).body;
      if (record && record->name) names.emplace(record->settings.volume, *record->name);
    }
  }
  return names;
}

}  // namespace csi_shim
