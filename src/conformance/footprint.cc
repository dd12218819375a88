#include "conformance/footprint.h"

#include <algorithm>
#include <ranges>

#include "os/system_disk.h"

namespace csi_shim::conformance {
namespace {

std::string KeyOf(Rpc step, const Subject& subject) {
  if (Makes(step)) return subject.id().empty() ? subject.name : subject.id();
  const std::string place = step == Rpc::kAttach  ? subject.node_id
                            : step == Rpc::kStage ? subject.staging.value_or(AbsolutePath()).str()
                                                  : subject.TargetText();
  return fmt::format("{}\n{}", subject.id(), place);
}

bool MayHaveActed(Rpc step, grpc::StatusCode code) {
  switch (code) {
    case grpc::INVALID_ARGUMENT:
    case grpc::NOT_FOUND:
    case grpc::ALREADY_EXISTS:
    case grpc::PERMISSION_DENIED:
    case grpc::FAILED_PRECONDITION:
    case grpc::OUT_OF_RANGE:
    case grpc::UNIMPLEMENTED:
    case grpc::UNAUTHENTICATED:
      return false;
    case grpc::INTERNAL:
    case grpc::UNKNOWN:
    case grpc::RESOURCE_EXHAUSTED:
      return !Makes(step);  // Asking again would give no id to delete either.
    default:
      return true;
  }
}

}  // namespace

Result<void> Footprint::MakeDirectories(const AbsolutePath& path) {
  // What cannot be looked at is a broken mount, so it exists.
  const auto kind = SystemDisk().KindOf(path);
  if (!kind || *kind != FileKind::kMissing) return {};
  CSI_TRY(MakeDirectories(path.Parent()));
  paths_.insert(path);
  return SystemDisk().MakeDirectory(path, 0755);
}

Result<void> Footprint::WriteFile(const AbsolutePath& path, std::string_view content) {
  CSI_TRY(MakeDirectories(path.Parent()));
  paths_.insert(path);
  return SystemDisk().Write(path, content, {0644});
}

Result<void> Footprint::PrepareFor(Rpc rpc, const Subject& subject) {
  if (subject.leaves_paths_missing) return {};
  if ((rpc == Rpc::kStage || rpc == Rpc::kUnstage) && subject.staging) {
    return MakeDirectories(*subject.staging);
  }
  if (rpc != Rpc::kPublish && rpc != Rpc::kUnpublish) return {};
  targets_.insert(subject.target);
  return MakeDirectories(subject.target.Parent());
}

void Footprint::Note(const Subject& subject, const Reply& reply) {
  if (reply.ok() && subject.omitted_field.empty()) {
    std::erase_if(effects_, [&](const Effect& one) {
      return UndoOf(one.step) == reply.rpc && one.key == KeyOf(one.step, subject);
    });
  }
  if (!UndoOf(reply.rpc) || !MayHaveActed(reply.rpc, reply.code)) return;
  Effect effect = {reply.rpc, "", subject};
  effect.subject.omitted_field.clear();
  if (reply.ok()) Absorb(reply, effect.subject);
  effect.key = KeyOf(effect.step, effect.subject);
  if (Makes(effect.step) && reply.ok()) {
    // An earlier try, which got no answer, has made the same one.
    std::erase_if(effects_, [&](const Effect& one) {
      return one.step == effect.step && one.subject.id().empty() && one.key == subject.name;
    });
    // A short id, such as a number, turns up by chance.
    constexpr std::size_t kDistinctiveId = 12;
    if (effect.key.size() >= kDistinctiveId) traces_.names.insert(effect.key);
    if (subject.omitted_field.empty()) traces_.names.insert(subject.name);
  }
  const auto is_same = [&](const Effect& one) {
    return one.step == effect.step && one.key == effect.key;
  };
  if (std::ranges::none_of(effects_, is_same)) effects_.push_back(std::move(effect));
}

void Footprint::NoteDisks(const std::vector<BlockDevice>& disks) {
  for (const BlockDevice& disk : disks) {
    if (std::ranges::count(traces_.disks, disk) == 0) traces_.disks.push_back(disk);
  }
}

void Footprint::NoteDriversFiles(const std::vector<AbsolutePath>& files) {
  traces_.drivers_files.insert(files.begin(), files.end());
}

void Footprint::Merge(const Footprint& other) {
  effects_.insert(effects_.end(), other.effects_.begin(), other.effects_.end());
  targets_.insert(other.targets_.begin(), other.targets_.end());
  paths_.insert(other.paths_.begin(), other.paths_.end());
  traces_.names.insert(other.traces_.names.begin(), other.traces_.names.end());
  NoteDisks(other.traces_.disks);
}

std::vector<Footprint::Effect> Footprint::Outstanding() const {
  std::vector<Effect> effects(effects_.rbegin(), effects_.rend());
  std::ranges::stable_sort(effects, std::greater(), [](const Effect& one) {
    return Makes(one.step) ? Rpc::kCreate : one.step;
  });
  return effects;
}

void Footprint::RemoveOwnFiles() const {
  std::set<AbsolutePath> all = paths_;
  all.insert(targets_.begin(), targets_.end());
  for (const AbsolutePath& path : std::views::reverse(all)) {
    if (rmdir(path.c_str()) != 0 && errno == ENOTDIR) unlink(path.c_str());
  }
}

}  // namespace csi_shim::conformance
