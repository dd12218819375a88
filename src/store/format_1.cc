#include "store/format_1.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/text.h"
#include "store/record_file.h"

namespace csi_shim {
namespace {

using OldJson = nlohmann::json;

constexpr std::string_view kOldAttachment = "attachment.json";
constexpr std::string_view kOldStage = "volume.json";
constexpr std::string_view kOldGrowth = "expand";
constexpr std::string_view kOldLive = ".target.json";
constexpr std::string_view kOldReleased = ".released.json";
constexpr std::string_view kOldDevice = ".device";

// "<boot> <namespace> <filesystem> <device> <sequence> <origin> -<flags> <root>"
std::optional<MountIdentity> ParseOldIdentity(std::string_view text) {
  const std::size_t slash = text.find(" /");
  const auto fields = Split(text.substr(0, slash), ' ');
  if (slash == std::string_view::npos || fields.size() != 7) return std::nullopt;
  const auto seen_from = ParseInteger<NamespaceId>(fields[1]);
  const auto filesystem = ParseInteger<dev_t>(fields[2]);
  const auto number = ParseInteger<dev_t>(fields[3]);
  const auto sequence = ParseInteger<std::uint64_t>(fields[4]);
  if (!seen_from || !filesystem || !number || !sequence) return std::nullopt;
  const auto has = [&](char flag) { return fields[6].find(flag) != std::string_view::npos; };
  return MountIdentity{
      .boot_id = std::string(fields[0]),
      .seen_from = *seen_from,
      .filesystem = *filesystem,
      .root = AbsolutePath() / text.substr(slash + 2),
      .origin = std::string(fields[5]),
      .device = *number == 0 ? std::nullopt : std::optional(BlockDevice{*number, *sequence}),
      .is_raw = has('b'),
      .read_only = has('r'),
      .shows_staging = has('s')};
}

// The name of a hard link, which has an identity's fields with '^' for '/'.
std::optional<Footprint> ParseOldFootprint(std::string_view name) {
  if (!name.ends_with(kOldDevice)) return std::nullopt;
  name.remove_suffix(kOldDevice.size());
  const auto fields = ParseOldIdentity(ReplaceAll(name, "^", "/"));
  if (!fields || fields->origin.empty()) return std::nullopt;
  return Footprint{fields->boot_id,
                   fields->filesystem,
                   fields->root,
                   fields->is_raw,
                   fields->device.value_or(BlockDevice()),
                   {fields->origin.substr(1), fields->seen_from},
                   fields->shows_staging};
}

// The progress was in the body, mostly under the keys that a cell has, and in the link `phase`.
Result<Cell> OldCell(std::string_view body, std::string_view phase) try {
  OldJson cell = OldJson::parse(body);
  const std::string_view word = phase.substr(0, phase.find(' '));
  const bool is_known = word == "confirmed" || word == "skipped" || word == "unsent";
  cell["phase"] = is_known ? word : "uncertain";
  cell["bootId"] = phase.substr(phase.find(' ') + 1);
  cell["footprints"] = cell.value("targetDevices", OldJson::array());
  if (const OldJson staging = cell.value("staging", OldJson::object());
      staging.contains("soleDevice")) {
    cell["footprints"].push_back({{"bootId", staging.at("bootId")},
                                  {"filesystem", staging.at("device")},
                                  {"device", staging.at("soleDevice")}});
  }
  // It did not count them, and the oldest records do not even say whether there were any.
  constexpr std::uint32_t kSeveral = 8;
  if (cell.contains("path")) {
    cell["repeatedPublishes"] = !cell.contains("republished") ? 1U
                                : cell["republished"] == true ? kSeveral
                                                              : 0U;
  }
  // 0.1.0 also confirmed a stage that it never sent, and only this key tells them apart.
  const bool is_stage = !cell.contains("path") && !cell.contains("nodeId");
  if (is_stage && word == "confirmed" && !cell.contains("staging")) cell["phase"] = "skipped";
  return DecodeJson<Cell>(cell.dump(-1, ' ', false, OldJson::error_handler_t::replace));
} catch (const OldJson::exception&) {
  return Usage("a field is missing or invalid");
}

class OldFiles {
 public:
  OldFiles(const StateRoot& root, const VolumeKey& key, std::vector<std::string> names)
      : root_(root), directory_(root.layout().VolumeDirectory(key)), names_(std::move(names)) {}

  // Gives `record` the JSON file `name`, and the links that start with `stem`.
  template <typename Body>
  void Read(const std::string& name, const std::string& stem, RecordOf<Body>& record) {
    const bool is_converted = record.Exists();
    const bool has_body = Take(name, record);
    if (!has_body && !is_converted) return;
    const std::string phase = TakeLink(stem + ".phase", record);
    const std::string identity = TakeLink(stem + ".mount", record);
    if (is_converted) return;
    const auto bytes = ReadOwnFile(root_.disk(), directory_ / name);
    if (bytes && !*bytes) return;
    record.file.body = ReplaceAll(Trim(bytes ? (*bytes)->bytes : ""), "\n", " ");
    static_cast<Stored<Body>&>(record) = bytes
                                             ? DecodeBody<Body>(directory_ / name, record.file.body)
                                             : Stored<Body>{.damage = bytes.error().message};
    const auto cell = OldCell(record.body ? record.file.body : R"({"nodeId":""})", phase);
    if (!cell)
      static_cast<Stored<Body>&>(record) = {
          .damage = cell.error().While((directory_ / name).str()).message};
    static_cast<Progress&>(record) =
        cell ? InBoot(*cell, root_.boot_id()) : Progress{Phase::kUncertain};
    record.identity = ParseOldIdentity(identity);
    record.file.name = name;
    if (bytes) ReadMark((*bytes)->mode, record);
  }

  bool Take(const std::string& name, Record& record) {
    const bool is_there = Has(name) && taken_.insert(name).second;
    // Links first: a record without them is merely uncertain.
    if (is_there) record.file.outdated.insert(record.file.outdated.begin(), name);
    return is_there;
  }

  bool Has(const std::string& name) const { return std::ranges::binary_search(names_, name); }

 private:
  std::string TakeLink(const std::string& name, Record& record) {
    const auto text = Take(name, record) ? root_.disk().ReadLink(directory_ / name) : std::nullopt;
    return text ? text->value_or("") : "";
  }

  const StateRoot& root_;
  AbsolutePath directory_;
  std::vector<std::string> names_;
  std::set<std::string> taken_;
};

void ReadOldTarget(OldFiles& files, const std::string& hash, VolumeState& state) {
  auto target = std::ranges::find(state.targets, hash, &Target::name);
  if (target == state.targets.end()) {
    target = state.targets.emplace(target);
    target->name = hash;
  }
  const std::string live = hash + std::string(kOldLive);
  const std::string released = hash + std::string(kOldReleased);
  // A crash while a released target was mounted again left both files. The live one counts.
  const bool is_released = !target->Exists() && !files.Has(live);
  files.Read(files.Has(live) ? live : released, hash, *target);
  files.Take(released, *target);
  target->released |= is_released;
  if (!target->Exists()) state.targets.erase(target);
}

}  // namespace

void ReadFormat1(const StateRoot& root, const std::vector<std::string>& names, VolumeState& state) {
  OldFiles files(root, state.key, names);
  files.Read(std::string(kOldAttachment), "attach", state.attachment);
  const bool is_stage_converted = state.stage.Exists();
  files.Read(std::string(kOldStage), "stage", state.stage);
  for (const std::string& name : names) {
    if (name.ends_with(kOldLive) || name.ends_with(kOldReleased)) {
      ReadOldTarget(files, name.substr(0, name.find('.')), state);
    }
  }
  for (const std::string& name : names) {
    auto& footprints = state.stage.footprints;
    const auto footprint = is_stage_converted ? std::nullopt : ParseOldFootprint(name);
    if (footprint && std::ranges::count(footprints, *footprint) == 0)
      footprints.push_back(*footprint);
    if (name != kOldGrowth) {
      files.Take(name, state.stage);
    } else if (const auto text = root.disk().ReadLink(Format1Growth(root.layout(), state.key));
               text && !state.pending_size) {
      state.pending_size = ParseInteger<std::int64_t>(text->value_or(""));
    }
  }
}

AbsolutePath Format1Attachment(const Layout& layout, const VolumeKey& key) {
  return layout.VolumeDirectory(key) / kOldAttachment;
}

AbsolutePath Format1Target(const Layout& layout, const VolumeKey& key, std::string_view hash) {
  return layout.VolumeDirectory(key) / fmt::format("{}{}", hash, kOldLive);
}

AbsolutePath Format1Growth(const Layout& layout, const VolumeKey& key) {
  return layout.VolumeDirectory(key) / kOldGrowth;
}

void RemoveFormat1SyncMarks(const StateRoot& root) {
  const AbsolutePath marks = root.layout().Own() / "synced";
  const auto names = root.disk().List(marks);
  if (!names) return;
  for (const std::string& name : *names) std::ignore = root.disk().Unlink(marks / name);
  std::ignore = root.disk().RemoveEmptyDirectory(marks);
}

}  // namespace csi_shim
