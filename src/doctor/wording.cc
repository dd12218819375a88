#include "doctor/wording.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"

namespace csi_shim::doctor {
namespace {

std::string WithdrawCommand(const Survey& survey, const Target& target) {
  if (target.record && target.record->owner != kManualOwner) {
    return ShimCommand(survey, fmt::format(R"(apply --prune --owner {} "${{FILE_WITHOUT_IT:?}}")",
                                           ShellQuoted(target.record->owner)));
  }
  if (target.pod) return ShimCommand(survey, CommandOn("umount", target.pod->target));
  return ShimCommand(survey, target.record ? CommandOn("umount", target.record->path)
                                           : R"(umount --force "${TARGET:?}")");
}

}  // namespace

std::string VolumeAt(const Site& site) {
  const auto volume = site.volume == nullptr ? std::nullopt : site.volume->Identify();
  return volume ? DisplayName(*volume) : "an unknown volume";
}

std::optional<std::string> SafeSourceOf(const MountEntry& mount) {
  // Passwords and keys come as user:password@host, key=value or a URL's query.
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("/._-:[]").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  return std::ranges::all_of(mount.source, is_plain) ? std::optional(mount.source) : std::nullopt;
}

std::string DescribeMount(const MountEntry& mount) {
  return fmt::format("{} ({}{})", SafeSourceOf(mount).value_or("[source withheld]"), mount.fs_type,
                     mount.read_only ? ", read-only" : "");
}

std::string ShimCommand(const Survey& survey, std::string_view words) {
  return fmt::format("{} {}", CommandOn("csi-shim --root", survey.layout().root()), words);
}

std::string CommandOn(std::string_view words, const AbsolutePath& path) {
  return fmt::format("{} {}", words, ShellQuoted(path.str()));
}

std::string TeardownCommand(const Survey& survey, const Site& site) {
  if (site.target != nullptr) return WithdrawCommand(survey, *site.target);
  std::vector<std::string> commands;
  for (const Target* user : site.volume->Users())
    commands.push_back(WithdrawCommand(survey, *user));
  // Repeating an unmount that stopped half way also finishes its detach.
  for (const Target& target : site.volume->targets) {
    if (commands.empty() && target.record && target.record->owner == kManualOwner &&
        site.volume->attachment.Exists() && !site.volume->StageIsPinned()) {
      return WithdrawCommand(survey, target);
    }
  }
  if (commands.empty() || site.volume->StageIsPinned()) {
    commands.push_back(ShimCommand(survey, CommandOn("unstage --path", site.path)));
  }
  return Join(commands, " && ");
}

}  // namespace csi_shim::doctor
