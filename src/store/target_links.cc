#include "store/target_links.h"

#include <tuple>

#include "base/encoding.h"
#include "base/text.h"
#include "store/record_codec.h"
#include "store/volume_files.h"

namespace csi_shim {
namespace {

AbsolutePath LiveRecordOf(const StateRoot& root, const VolumeKey& key, const AbsolutePath& target) {
  return root.layout().VolumeDirectory(key) /
         fmt::format("{}{}", Sha256Hex(target.str()), volume_files::kTargetSuffix);
}

std::string Claimant(const StateRoot& root, const VolumeKey& key, const AbsolutePath& target) {
  const auto stored = ReadRecord<TargetRecord>(root.disk(), LiveRecordOf(root, key, target));
  return stored.record ? DisplayName(stored.record->volume) : key.str();
}

}  // namespace

Result<std::optional<VolumeKey>> ReadTargetLink(const StateRoot& root, const AbsolutePath& target) {
  const auto text = CSI_TRY(root.disk().ReadLink(root.layout().TargetLink(target)));
  if (!text) return std::nullopt;
  const auto names = Split(*text, '/');
  const auto is_plain = [](std::string_view name) { return !name.empty() && name[0] != '.'; };
  if (names.size() != 2 || !is_plain(names[0]) || !is_plain(names[1])) return std::nullopt;
  return VolumeKey::FromDirectories(names[0], names[1]);
}

Result<std::optional<VolumeKey>> VolumeUsingPath(const StateRoot& root,
                                                 const AbsolutePath& target) {
  auto key = CSI_TRY(ReadTargetLink(root, target));
  if (!key || CSI_TRY(root.disk().KindOf(LiveRecordOf(root, *key, target))) == FileKind::kMissing) {
    return std::nullopt;
  }
  return key;
}

Result<bool> IsVacant(const StateRoot& root, const AbsolutePath& target) {
  return !CSI_TRY(VolumeUsingPath(root, target)) && CheckNotNested(root, target) &&
         root.disk().CheckReachable(target) &&
         CSI_TRY(root.disk().KindOf(target)) == FileKind::kMissing;
}

Result<void> CheckNotNested(const StateRoot& root, const AbsolutePath& target) {
  for (AbsolutePath outer = target.Parent(); !outer.IsRoot(); outer = outer.Parent()) {
    if (const auto key = CSI_TRY(VolumeUsingPath(root, outer))) {
      return Refused("it lies inside {}, a target of {}", outer, Claimant(root, *key, outer))
          .WithHint("choose a path outside it");
    }
  }
  const auto names = CSI_TRY(root.disk().List(root.layout().TargetLinksInside(target)));
  for (const std::string& name : names) {
    if (const auto key = CSI_TRY(VolumeUsingPath(root, target / name))) {
      return Refused("it would hide {}, a target of {}", target / name,
                     Claimant(root, *key, target / name))
          .WithHint("choose another path");
    }
  }
  return {};
}

Result<void> CheckPathIsFree(const StateRoot& root, const AbsolutePath& target,
                             const VolumeKey& key) {
  const auto holder = CSI_TRY(VolumeUsingPath(root, target));
  if (holder && *holder != key) {
    return Refused("it is already a target of {}", Claimant(root, *holder, target))
        .WithHint("choose another path, or unmount that first",
                  {.operation = "umount", .subject = target.str()});
  }
  return CheckNotNested(root, target);
}

Result<std::unique_ptr<FileLock>> LockTargetPath(StateRoot& root, const AbsolutePath& target,
                                                 const Call& call) {
  return root.Lock("target " + target.str(), call);
}

Result<void> WriteUnsyncedClaim(StateRoot& root, const AbsolutePath& target, const VolumeKey& key) {
  const AbsolutePath claim = root.layout().TargetLink(target);
  CSI_TRY(root.disk().Unlink(claim));
  // The last claim to leave a directory removes it, perhaps between these two steps.
  Result<void> linked;
  do {
    CSI_TRY(root.MakeUnsyncedDirectory(claim.Parent()));
    linked = root.disk().MakeLink(claim, key.str());
  } while (!linked && linked.error().os_error == ENOENT);
  if (!linked) RemoveEmptyLinkDirectory(root, target);
  return linked;
}

Result<void> RemoveTargetLink(StateRoot& root, const AbsolutePath& target, const VolumeKey& key) {
  const AbsolutePath claim = root.layout().TargetLink(target);
  if (CSI_TRY(ReadTargetLink(root, target)) == key) CSI_TRY(root.disk().Unlink(claim));
  RemoveEmptyLinkDirectory(root, target);
  return {};
}

void RemoveEmptyLinkDirectory(StateRoot& root, const AbsolutePath& target) {
  std::ignore = root.disk().RemoveEmptyDirectory(root.layout().TargetLink(target).Parent());
}

}  // namespace csi_shim
