// The mount tables in /proc.
#pragma once

#include "model/mount_table.h"

namespace csi_shim {

Result<MountList> ReadMountInfo(const std::string& file);

// As MountTable::OtherNamespaces. `ours` shows the files that keep a namespace with no process.
Result<MountNamespaces> ReadOtherNamespaces(const MountList& ours, std::optional<NamespaceId> only);

}  // namespace csi_shim
