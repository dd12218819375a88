#include "store/target_links.h"

#include <tuple>

#include "base/encoding.h"
#include "base/text.h"
#include "os/atomic_file.h"
#include "store/format_1.h"
#include "store/record_file.h"

namespace csi_shim {
namespace {

std::string NameOfUser(const StateRoot& root, const VolumeKey& key, const AbsolutePath& target) {
  const std::string hash = Sha256Hex(target.str());
  auto body = ReadRecord<TargetBody>(root, root.layout().VolumeDirectory(key) / hash).body;
  if (!body) body = ReadBody<TargetBody>(root.disk(), Format1Target(root.layout(), key, hash)).body;
  return body ? DisplayName(body->volume) : key.str();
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
  if (!key) return key;
  const std::string hash = Sha256Hex(target.str());
  // In this order, so that a conversion between the two looks hides neither.
  const auto old = ReadRecord<TargetBody>(root, Format1Target(root.layout(), *key, hash));
  const auto record = ReadRecord<TargetBody>(root, root.layout().VolumeDirectory(*key) / hash);
  const bool is_live = record.Exists() ? !record.released : old.Exists() && !old.released;
  return is_live ? key : std::nullopt;
}

Result<bool> IsVacant(const StateRoot& root, const AbsolutePath& target) {
  return !CSI_TRY(VolumeUsingPath(root, target)) && CheckNotNested(root, target) &&
         root.disk().CheckReachable(target) &&
         CSI_TRY(root.disk().KindOf(target)) == FileKind::kMissing;
}

Result<void> CheckNotNested(const StateRoot& root, const AbsolutePath& target) {
  for (AbsolutePath outer = target.Parent(); !outer.IsRoot(); outer = outer.Parent()) {
    if (const auto key = CSI_TRY(VolumeUsingPath(root, outer))) {
      return Refused("it lies inside {}, a target of {}", outer, NameOfUser(root, *key, outer))
          .WithHint("choose a path outside it");
    }
  }
  const auto names = CSI_TRY(root.disk().List(root.layout().TargetLinksInside(target)));
  for (const std::string& name : names) {
    if (const auto key = CSI_TRY(VolumeUsingPath(root, target / name))) {
      return Refused("it would hide {}, a target of {}", target / name,
                     NameOfUser(root, *key, target / name))
          .WithHint("choose another path");
    }
  }
  return {};
}

Result<void> CheckPathIsFree(const StateRoot& root, const AbsolutePath& target,
                             const VolumeKey& key) {
  const auto user = CSI_TRY(VolumeUsingPath(root, target));
  if (user && *user != key) {
    return Refused("it is already a target of {}", NameOfUser(root, *user, target))
        .WithHint("choose another path, or unmount that first",
                  {.operation = "umount", .subject = target.str()});
  }
  return CheckNotNested(root, target);
}

Result<std::unique_ptr<FileLock>> LockTargetPath(StateRoot& root, const AbsolutePath& target,
                                                 const Call& call) {
  return root.Lock("target " + target.str(), call);
}

Result<void> WriteUnsyncedTargetLink(StateRoot& root, const AbsolutePath& target,
                                     const VolumeKey& key) {
  const AbsolutePath link = root.layout().TargetLink(target);
  Result<void> linked = root.disk().MakeLink(link, key.str());
  if (!linked && linked.error().os_error == EEXIST) {
    CSI_TRY(root.disk().Unlink(link));
    linked = root.disk().MakeLink(link, key.str());
  }
  // The last link to leave a directory removes it, perhaps between these two steps.
  while (!linked && linked.error().os_error == ENOENT) {
    CSI_TRY(MakeDirectories(root.disk(), root.layout().TargetLinks(), 0700));
    CSI_TRY(root.disk().MakeDirectory(link.Parent(), 0700));
    linked = root.disk().MakeLink(link, key.str());
  }
  if (!linked) RemoveEmptyLinkDirectory(root, target);
  return linked;
}

Result<void> RemoveTargetLink(StateRoot& root, const AbsolutePath& target, const VolumeKey& key) {
  const AbsolutePath link = root.layout().TargetLink(target);
  if (CSI_TRY(ReadTargetLink(root, target)) == key) CSI_TRY(root.disk().Unlink(link));
  RemoveEmptyLinkDirectory(root, target);
  return {};
}

void RemoveEmptyLinkDirectory(StateRoot& root, const AbsolutePath& target) {
  std::ignore = root.disk().RemoveEmptyDirectory(root.layout().TargetLink(target).Parent());
}

}  // namespace csi_shim
