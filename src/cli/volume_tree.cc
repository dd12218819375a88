#include "cli/volume_tree.h"

#include <sys/sysmacros.h>

#include <set>
#include <vector>

#include "base/text.h"
#include "doctor/wording.h"
#include "os/system_host.h"

namespace csi_shim::cli {
namespace {

struct Branch {
  std::string label;
  std::vector<Branch> below;
};

void Draw(const std::vector<Branch>& branches, const std::string& indent, std::string& text) {
  for (const Branch& branch : branches) {
    const bool is_last = &branch == &branches.back();
    text += fmt::format("{}{} {}\n", indent, is_last ? "└─" : "├─", Printable(branch.label));
    Draw(branch.below, indent + (is_last ? "   " : "│  "), text);
  }
}

std::string WhatIsAt(const AbsolutePath& path, const MountList& mounts) {
  if (const auto device = KnownBlockDeviceAt(path)) {
    return fmt::format("block device {}:{}", major(*device), minor(*device));
  }
  return mounts.empty() ? "nothing mounted" : doctor::DescribeMount(mounts.front());
}

std::string UserOf(const Target& target, const PodNamer& pods) {
  if (const std::string name = pods.NameOf(target); target.pod || !name.empty()) {
    const PodUse use = pods.UseOf(target).value();
    return fmt::format("pod {}, {} {}", name.empty() ? use.pod_uid : name,
                       use.is_inline ? "inline volume" : "PV", use.name);
  }
  const bool has_owner = target.body && target.body->owner != kManualOwner;
  return has_owner ? "target of owner " + target.body->owner : "target";
}

Result<Branch> TargetBranch(const MountTable& table, const TargetStatus& status,
                            const PodNamer& pods) {
  const Target& target = status.target;
  const bool is_read_only = target.body && target.body->options.read_only;
  Branch branch = {fmt::format("{}: {}{}", UserOf(target, pods),
                               target.body ? NameOf(status.summary) : "no readable record",
                               is_read_only ? ", read-only" : "")};
  if (!target.Path()) return branch;
  const AbsolutePath path = *target.Path();
  const MountList mounts = CSI_TRY(table.AtOrUnder(path));
  branch.below.push_back({fmt::format("{}: {}", path, WhatIsAt(path, mounts))});
  if (!target.pod) return branch;
  const MountList binds = CSI_TRY(table.AtOrUnder(target.pod->binds));
  std::set<AbsolutePath> shown;
  for (const MountEntry& bind : binds) {
    if (!shown.insert(bind.mount_point).second) continue;
    branch.below.push_back(
        {fmt::format("{}: {}", bind.mount_point, target.pod->block_link ? "bind" : "subPath")});
  }
  return branch;
}

}  // namespace

Result<std::string> VolumeTree(const MountTable& mounts, const VolumeStatus& volume,
                               const PodNamer& pods) {
  Branch branch = {"volume " + (volume.volume ? volume.volume->handle : "unknown")};
  for (const TargetStatus& target : volume.targets) {
    branch.below.push_back(CSI_TRY(TargetBranch(mounts, target, pods)));
  }
  const AbsolutePath& staging = volume.state.staging_path;
  const MountList staged = CSI_TRY(mounts.AtOrUnder(staging));
  if (volume.state.vol_data.Exists() || !staged.empty()) {
    Branch stage = {fmt::format("stage {}: {}", staging, WhatIsAt(staging, staged)),
                    std::move(branch.below)};
    branch.below = {std::move(stage)};
  }
  const std::string driver = volume.volume ? volume.volume->driver : volume.state.place.driver;
  std::string text = fmt::format("driver {}\n", driver.empty() ? "unknown" : Printable(driver));
  Draw({branch}, "", text);
  return text;
}

}  // namespace csi_shim::cli
