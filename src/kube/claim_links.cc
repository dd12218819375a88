#include "kube/claim_links.h"

#include <algorithm>
#include <tuple>

#include "os/atomic_file.h"

namespace csi_shim::kube {
namespace {

Result<void> ReplaceLink(Disk& disk, const AbsolutePath& link, const AbsolutePath& target) {
  const FileKind kind = CSI_TRY(disk.KindOf(link));
  if (kind != FileKind::kMissing && kind != FileKind::kLink) {
    return Refused(
               "{} is not our link, so something has written there while the claim was not mounted",
               link)
        .WithHint("move it away");
  }
  const AbsolutePath temporary = link.Parent() / ".new";
  CSI_TRY(MakeDirectories(disk, link.Parent(), 0755));
  if (kind == FileKind::kMissing) return disk.MakeLink(link, target.str());
  CSI_TRY(disk.Unlink(temporary));
  CSI_TRY(disk.MakeLink(temporary, target.str()));
  return disk.Rename(temporary, link);
}

}  // namespace

AbsolutePath LinkOfClaim(const Layout& layout, const PodClaim& names) {
  return layout.ClaimLinks() / names.claim;
}

void ClaimLinks::Note(const VolumeKey& key, const std::vector<DesiredMount>& published) {
  for (auto [at, end] = noted_.equal_range(key); at != end; at = noted_.erase(at)) {
    const auto& [link, target] = at->second;
    targets_[link].erase(target);
    doubted_.insert(link);
  }
  for (const DesiredMount& mount : published) {
    if (!mount.pod_claim) continue;
    const AbsolutePath link = LinkOfClaim(root_.layout(), *mount.pod_claim);
    targets_[link][mount.request.target] = !mount.request.target_options.read_only;
    noted_.emplace(key, std::pair(link, mount.request.target));
    doubted_.insert(link);
  }
}

void ClaimLinks::ForgetAll() {
  targets_.clear();
  noted_.clear();
  doubts_all_ = true;
}

Result<void> ClaimLinks::DoubtAll() {
  const AbsolutePath top = root_.layout().ClaimLinks();
  for (const std::string& space : CSI_TRY(root_.disk().List(top))) {
    for (const std::string& claim : CSI_TRY(root_.disk().List(top / space)))
      doubted_.insert(top / space / claim);
  }
  doubts_all_ = false;
  return {};
}

Result<void> ClaimLinks::UpdateLink(const AbsolutePath& link) {
  Disk& disk = root_.disk();
  const auto present = CSI_TRY(disk.ReadLink(link));
  const auto& targets = targets_[link];
  const auto best = std::ranges::max_element(targets, {}, [&](const auto& target) {
    return std::pair(target.second, target.first.str() == present);
  });
  if (best != targets.end())
    return best->first.str() == present ? Result<void>() : ReplaceLink(disk, link, best->first);
  targets_.erase(link);
  if (!present) return {};
  CSI_TRY(disk.Unlink(link));
  std::ignore = disk.RemoveEmptyDirectory(link.Parent());
  return {};
}

Result<void> ClaimLinks::Update() {
  // One link that cannot be made must not keep the others away, and is tried again with the next.
  Result<void> result = doubts_all_ ? DoubtAll() : Result<void>();
  std::erase_if(doubted_, [&](const AbsolutePath& link) {
    const Result<void> updated = UpdateLink(link);
    if (!updated) result = updated;
    return static_cast<bool>(updated);
  });
  return result;
}

}  // namespace csi_shim::kube
