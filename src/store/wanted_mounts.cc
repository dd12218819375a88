#include "store/wanted_mounts.h"

#include <algorithm>
#include <tuple>

#include "base/encoding.h"
#include "base/text.h"
#include "os/atomic_file.h"
#include "store/record_codec.h"

namespace csi_shim {
namespace {

// Of one length, so that the rename never needs the directory to grow by more than it frees.
constexpr std::string_view kWantedSuffix = ".want.json";
constexpr std::string_view kWithdrawnSuffix = ".drop.json";

AbsolutePath WishFile(const StateRoot& root, const AbsolutePath& target, std::string_view suffix) {
  return root.layout().Wanted() / fmt::format("{}{}", Sha256Hex(target.str()), suffix);
}

// Every file is whole on the disk before the first takes its place, so a full disk changes nothing.
Result<void> WriteAllThenRename(StateRoot& root, const std::vector<WantedMount>& mounts) {
  Disk& disk = root.disk();
  const auto file_of = [&](const WantedMount& mount) {
    return WishFile(root, mount.request.target, kWantedSuffix);
  };
  CSI_TRY(root.MakeDirectory(root.layout().Wanted()));
  for (const WantedMount& mount : mounts) {
    CSI_TRY(disk.Write(TemporaryBeside(file_of(mount)), EncodeRecord(mount), 0600));
  }
  for (const WantedMount& mount : mounts) CSI_TRY(disk.Sync(TemporaryBeside(file_of(mount))));
  for (const WantedMount& mount : mounts) {
    CSI_TRY(disk.Rename(TemporaryBeside(file_of(mount)), file_of(mount)));
    CSI_TRY(disk.Unlink(WishFile(root, mount.request.target, kWithdrawnSuffix)));
  }
  return disk.Sync(root.layout().Wanted());
}

}  // namespace

Result<void> SaveWanted(StateRoot& root, const std::vector<WantedMount>& mounts) {
  if (mounts.empty()) return {};
  const auto saved = WriteAllThenRename(root, mounts);
  if (saved) return {};
  for (const WantedMount& mount : mounts) {
    std::ignore =
        root.disk().Unlink(TemporaryBeside(WishFile(root, mount.request.target, kWantedSuffix)));
  }
  return CannotRecord(saved.error());
}

Result<void> SaveWithdrawn(StateRoot& root, const std::vector<AbsolutePath>& targets) {
  if (targets.empty()) return {};
  for (const AbsolutePath& target : targets) {
    const AbsolutePath withdrawn = WishFile(root, target, kWithdrawnSuffix);
    const auto renamed = root.disk().Rename(WishFile(root, target, kWantedSuffix), withdrawn);
    if (!renamed && renamed.error().os_error != ENOENT) return CannotRecord(renamed.error());
  }
  return root.disk().Sync(root.layout().Wanted());
}

Result<void> RemoveWithdrawn(StateRoot& root, const AbsolutePath& target) {
  return root.disk().Unlink(WishFile(root, target, kWithdrawnSuffix));
}

Result<std::vector<StoredWish>> ReadWishes(const StateRoot& root) {
  std::vector<StoredWish> wishes;
  const auto names = CSI_TRY(root.disk().List(root.layout().Wanted()));
  for (const std::string& name : names) {
    const bool withdrawn = name.ends_with(kWithdrawnSuffix);
    if (!withdrawn && !name.ends_with(kWantedSuffix)) continue;
    // A crash while a withdrawn target is wanted again leaves both files. The wanted one is newer.
    if (withdrawn &&
        std::ranges::binary_search(names, ReplaceAll(name, kWithdrawnSuffix, kWantedSuffix))) {
      continue;
    }
    StoredWish wish = {ReadRecord<WantedMount>(root.disk(), root.layout().Wanted() / name),
                       withdrawn};
    if (wish.record && !(name.starts_with(Sha256Hex(wish.record->request.target.str())) &&
                         VolumeKey::Of(wish.record->request.volume))) {
      wish = {
          {.damage = fmt::format("{}: it does not fit its name", root.layout().Wanted() / name)}};
    }
    if (wish.Exists()) wishes.push_back(std::move(wish));
  }
  return wishes;
}

Result<bool> IsWithdrawn(const StateRoot& root, const AbsolutePath& target) {
  return CSI_TRY(root.disk().KindOf(WishFile(root, target, kWantedSuffix))) == FileKind::kMissing;
}

Result<void> CheckNotWantedByAnother(const StateRoot& root, const AbsolutePath& target,
                                     std::string_view owner) {
  const auto wish = ReadRecord<WantedMount>(root.disk(), WishFile(root, target, kWantedSuffix));
  if (!wish.record || wish.record->owner == owner) return {};
  return Refused("{} belongs to owner {}", target, Quoted(wish.record->owner))
      .WithHint("choose another path");
}

}  // namespace csi_shim
