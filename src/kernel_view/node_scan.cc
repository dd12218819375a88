#include "kernel_view/node_scan.h"

#include <unordered_set>

namespace csi_shim {

Result<std::shared_ptr<const NodeScan>> NodeScan::Take(const Kernel& kernel) {
  ForeignIndex foreign(CSI_TRY(kernel.mounts.OtherNamespaces({})));
  auto ours = CSI_TRY(kernel.mounts.All());
  return std::make_shared<const NodeScan>(kernel.host, std::move(ours), std::move(foreign));
}

const NodeScan::Files& NodeScan::files() const {
  std::call_once(has_files_, [this] {
    OpenFiles listed = host_.ListOpenFiles();
    open_ = std::move(listed.found);
    files_.gap = std::move(listed.gap);
    std::unordered_set<int> in_tables;
    for (const MountEntry& mount : *ours_) in_tables.insert(mount.id);
    for (const ForeignMount& other : foreign_.all()) in_tables.insert(other.mount->id);
    for (const OpenFile& file : open_) {
      if (file.block_device) files_.by_block_device.emplace(*file.block_device, &file);
      if (file.path) {
        files_.of_kernel.push_back(&file);
      } else if (in_tables.contains(file.mount_id)) {
        files_.by_mount.emplace(file.mount_id, &file);
      } else {
        files_.detached.emplace(file.filesystem, &file);
        if (file.files_id != 0) files_.detached.emplace(file.files_id, &file);
      }
    }
  });
  return files_;
}

Result<std::shared_ptr<const NodeScan>> NodeScanner::Scan(const Kernel& kernel) {
  return scans_.Join([&] {
    auto scan = NodeScan::Take(kernel);
    // Within the run, or each scan would overlap the next, and few would share one.
    if (scan) (*scan)->files();
    return scan;
  });
}

}  // namespace csi_shim
