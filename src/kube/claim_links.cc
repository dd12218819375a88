#include "kube/claim_links.h"

#include <map>
#include <tuple>

#include "os/atomic_file.h"

namespace csi_shim::kube {
namespace {

Result<std::map<AbsolutePath, std::string>> ReadLinks(const Disk& disk, const AbsolutePath& top) {
  std::map<AbsolutePath, std::string> links;
  const auto spaces = CSI_TRY(disk.List(top));
  for (const std::string& space : spaces) {
    const auto claims = CSI_TRY(disk.List(top / space));
    for (const std::string& claim : claims) {
      if (const auto target = CSI_TRY(disk.ReadLink(top / space / claim)))
        links[top / space / claim] = *target;
    }
  }
  return links;
}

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
  CSI_TRY(disk.Unlink(temporary));
  CSI_TRY(disk.MakeLink(temporary, target.str()));
  return disk.Rename(temporary, link);
}

}  // namespace

AbsolutePath LinkOfClaim(const Layout& layout, const PodClaim& names) {
  return layout.ClaimLinks() / names.claim;
}

Result<void> LinkClaims(const StateRoot& root, const std::vector<DesiredMount>& published) {
  Disk& disk = root.disk();
  const auto present = CSI_TRY(ReadLinks(disk, root.layout().ClaimLinks()));
  const auto rank = [&](const AbsolutePath& link, const MountRequest& request) {
    return std::pair(!request.target_options.read_only,
                     present.contains(link) && present.at(link) == request.target.str());
  };
  std::map<AbsolutePath, const MountRequest*> wanted;
  for (const DesiredMount& mount : published) {
    if (!mount.pod_claim) continue;
    const AbsolutePath link = LinkOfClaim(root.layout(), *mount.pod_claim);
    const MountRequest*& best = wanted[link];
    if (best == nullptr || rank(link, mount.request) > rank(link, *best)) best = &mount.request;
  }
  for (const auto& [link, target] : present) {
    if (wanted.contains(link)) continue;
    CSI_TRY(disk.Unlink(link));
    std::ignore = disk.RemoveEmptyDirectory(link.Parent());
  }
  // One link that cannot be made must not keep the others away.
  Result<void> result;
  for (const auto& [link, request] : wanted) {
    if (rank(link, *request).second) continue;
    if (auto replaced = ReplaceLink(disk, link, request->target); !replaced) result = replaced;
  }
  return result;
}

}  // namespace csi_shim::kube
