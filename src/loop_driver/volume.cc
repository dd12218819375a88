#include "loop_driver/volume.h"

#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "loop_driver/image.h"
#include "os/atomic_file.h"
#include "os/system_disk.h"

namespace csi_shim::loop {
namespace {

constexpr std::string_view kDescriptionFile = "volume.json";
constexpr std::string_view kAttachmentFile = "attachment.json";
constexpr std::string_view kNotePrefix = "use-";
constexpr std::size_t kLargestFile = 64 << 10;
constexpr int kFormat = 1;

// Nothing if the file is missing or `parse` cannot use it.
template <typename T>
Result<std::optional<T>> ReadJson(const AbsolutePath& file,
                                  std::optional<T> (*parse)(const nlohmann::json&)) {
  const auto text = CSI_TRY(SystemDisk().Read(file, kLargestFile));
  if (!text) return std::nullopt;
  try {
    return parse(nlohmann::json::parse(*text));
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

// Without a sync: a power cut also ends the mounts and attachments that these files describe.
Result<void> WriteForThisBoot(const AbsolutePath& file, const nlohmann::json& content) {
  const AbsolutePath temporary = file.Parent() / ".note.tmp";
  CSI_TRY(SystemDisk().Write(temporary, content.dump() + "\n", {0600}));
  return SystemDisk().Rename(temporary, file);
}

std::optional<Description> ParseDescription(const nlohmann::json& json) {
  if (json.at("format") != kFormat) return std::nullopt;
  Description description;
  json.at("bytes").get_to(description.bytes);
  json.at("fsType").get_to(description.fs_type);
  json.at("hasData").get_to(description.has_data);
  json.at("mustGrow").get_to(description.must_grow);
  description.is_thin = json.value("thin", false);
  description.is_half_formatted = json.value("halfFormatted", false);
  description.source_volume = json.value("sourceVolume", "");
  description.source_snapshot = json.value("sourceSnapshot", "");
  description.copied_at = json.value("copiedAt", std::int64_t{0});
  return description;
}

std::optional<Use> ParseUse(const nlohmann::json& json) {
  const auto path = AbsolutePath::Parse(json.at("path").get<std::string>());
  if (!path) return std::nullopt;
  Use use{.path = *path};
  json.at("target").get_to(use.is_target);
  json.at("block").get_to(use.block);
  json.at("readOnly").get_to(use.read_only);
  json.at("exclusive").get_to(use.exclusive);
  json.at("settings").get_to(use.settings);
  return use;
}

std::optional<Attachment> ParseAttachment(const nlohmann::json& json) {
  Attachment attachment;
  json.at("bootId").get_to(attachment.boot_id);
  json.at("nodeId").get_to(attachment.node_id);
  return attachment;
}

}  // namespace

Result<Description> Volume::ReadDescription() const {
  const AbsolutePath file = directory_ / kDescriptionFile;
  if (auto description = CSI_TRY(ReadJson(file, ParseDescription))) return *description;
  return Failed("{} is missing, damaged or from a newer release", file)
      .WithHint(fmt::format("the data in {} is untouched", storage()));
}

Result<void> Volume::Write(const Description& description) const {
  const nlohmann::json json = {{"format", kFormat},
                               {"bytes", description.bytes},
                               {"fsType", description.fs_type},
                               {"hasData", description.has_data},
                               {"mustGrow", description.must_grow},
                               {"thin", description.is_thin},
                               {"halfFormatted", description.is_half_formatted},
                               {"sourceVolume", description.source_volume},
                               {"sourceSnapshot", description.source_snapshot},
                               {"copiedAt", description.copied_at}};
  const AbsolutePath file = directory_ / kDescriptionFile;
  return WriteDurably(SystemDisk(), file, TemporaryBeside(file), json.dump() + "\n", 0600);
}

Result<void> Volume::GrowStorage(const Description& description) const {
  if (backing_ == Backing::kDirectory) return SystemDisk().MakeDirectory(storage(), 0755);
  return GrowImage(storage(), description.bytes, description.is_thin);
}

AbsolutePath Volume::NoteOf(const AbsolutePath& path) const {
  return directory_ / fmt::format("{}{}.json", kNotePrefix, Sha256Hex(path.str()));
}

Result<std::vector<Use>> Volume::ReadUses() const {
  const auto names = CSI_TRY(SystemDisk().List(directory_));
  std::vector<Use> uses;
  for (const std::string& file : names) {
    if (!file.starts_with(kNotePrefix)) continue;
    if (auto use = CSI_TRY(ReadJson(directory_ / file, ParseUse))) uses.push_back(std::move(*use));
  }
  return uses;
}

Result<std::optional<Use>> Volume::ReadUse(const AbsolutePath& path) const {
  return ReadJson(NoteOf(path), ParseUse);
}

Result<void> Volume::Write(const Use& use) const {
  return WriteForThisBoot(NoteOf(use.path), {{"path", use.path.str()},
                                             {"target", use.is_target},
                                             {"block", use.block},
                                             {"readOnly", use.read_only},
                                             {"exclusive", use.exclusive},
                                             {"settings", use.settings}});
}

Result<void> Volume::ForgetUse(const AbsolutePath& path) const {
  return SystemDisk().Unlink(NoteOf(path));
}

Result<std::optional<Attachment>> Volume::ReadAttachment() const {
  return ReadJson(directory_ / kAttachmentFile, ParseAttachment);
}

Result<void> Volume::Write(const Attachment& attachment) const {
  return WriteForThisBoot(directory_ / kAttachmentFile,
                          {{"bootId", attachment.boot_id}, {"nodeId", attachment.node_id}});
}

Result<void> Volume::ForgetAttachment() const {
  return SystemDisk().Unlink(directory_ / kAttachmentFile);
}

}  // namespace csi_shim::loop
