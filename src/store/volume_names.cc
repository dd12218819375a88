#include "store/volume_names.h"

#include <algorithm>
#include <cctype>
#include <tuple>

#include "base/encoding.h"
#include "base/text.h"
#include "os/atomic_file.h"
#include "store/record_file.h"
#include "store/volume_reader.h"

namespace csi_shim {
namespace {

AbsolutePath IndexOfName(const StateRoot& root, std::string_view name) {
  return root.layout().NameIndex() / Sha256Hex(name);
}

// Unset if the record needs none.
std::optional<AbsolutePath> IndexEntryOf(const StateRoot& root, const CreationRecord& record) {
  const auto key = VolumeKey::Of(record.settings.volume);
  if (!key || !record.name || record.name == record.settings.volume.handle) return std::nullopt;
  return IndexOfName(root, *record.name) / ReplaceAll(key->str(), "/", "^");
}

Result<std::vector<CreationRecord>> ReadAllCreations(const StateRoot& root) {
  std::vector<CreationRecord> records;
  for (const std::string& driver : CSI_TRY(root.disk().List(root.layout().Volumes()))) {
    // One driver's damaged directory must not hide the names of the others.
    const auto hashes = root.disk().List(root.layout().Volumes() / driver);
    if (!hashes) continue;
    for (const std::string& hash : *hashes) {
      if (auto record = ReadCreation(root, VolumeKey::FromDirectories(driver, hash)).body)
        records.push_back(*std::move(record));
    }
  }
  return records;
}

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

Result<std::map<std::string, Stored<PluginVolume>>> ReadPluginVolumes(const StateRoot& root,
                                                                      std::string_view handle) {
  std::map<std::string, Stored<PluginVolume>> volumes;
  const auto names = CSI_TRY(root.disk().List(root.layout().PluginVolumes()));
  for (const std::string& name : names) {
    if (CheckPluginVolumeName(name) &&
        MayHaveString(root.disk(), root.layout().PluginVolumes() / name, handle))
      volumes[name] = ReadPluginVolume(root, name);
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

Result<void> IndexName(StateRoot& root, const CreationRecord& record) {
  const auto entry = IndexEntryOf(root, record);
  if (!entry || CSI_TRY(root.disk().KindOf(*entry)) != FileKind::kMissing) return {};
  CSI_TRY(root.MakeDirectory(entry->Parent()));
  CSI_TRY(root.disk().Write(*entry, "", {0600}));
  return root.disk().Sync(entry->Parent());
}

Result<void> UnindexName(StateRoot& root, const CreationRecord& record) {
  const auto entry = IndexEntryOf(root, record);
  if (!entry) return {};
  CSI_TRY(root.disk().Unlink(*entry));
  std::ignore = root.disk().RemoveEmptyDirectory(entry->Parent());
  return {};
}

Result<void> IndexAllNames(StateRoot& root) {
  for (const CreationRecord& record : CSI_TRY(ReadAllCreations(root)))
    CSI_TRY(IndexName(root, record));
  return {};
}

Result<std::vector<VolumeId>> ReadVolumesNamed(const StateRoot& root, std::string_view name) {
  std::vector<VolumeId> volumes;
  const auto of_engine =
      CheckPluginVolumeName(name) ? ReadPluginVolume(root, name).body : std::nullopt;
  if (of_engine && !of_engine->volume.handle.empty()) volumes.push_back(of_engine->volume);
  std::vector<CreationRecord> records;
  if (!root.HasCurrentFormat()) records = CSI_TRY(ReadAllCreations(root));
  for (const std::string& entry : CSI_TRY(root.disk().List(IndexOfName(root, name)))) {
    const auto parts = Split(entry, '^');
    if (auto record =
            ReadCreation(root, VolumeKey::FromDirectories(parts.front(), parts.back())).body)
      records.push_back(*std::move(record));
  }
  for (const CreationRecord& record : records) {
    if (record.name == name) volumes.push_back(record.settings.volume);
  }
  return volumes;
}

Result<std::multimap<VolumeId, std::string>> ReadVolumeNames(const StateRoot& root) {
  std::multimap<VolumeId, std::string> names;
  const auto of_engines = CSI_TRY(ReadPluginVolumes(root));
  for (const auto& [name, stored] : of_engines) {
    if (stored.body && !stored.body->volume.handle.empty())
      names.emplace(stored.body->volume, name);
  }
  for (const CreationRecord& record : CSI_TRY(ReadAllCreations(root))) {
    if (record.name) names.emplace(record.settings.volume, *record.name);
  }
  return names;
}

}  // namespace csi_shim
