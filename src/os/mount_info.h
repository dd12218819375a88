// The mount tables in /proc.
#pragma once

#include "model/mount_table.h"

namespace csi_shim {

Result<MountList> ReadMountInfo(const std::string& file);

// A table's text, which takes far longer to parse than to search.
class MountInfo {
 public:
  static Result<MountInfo> Read(const std::string& file);

  Result<MountList> All() const;
  // Each gives at least what its name says, oldest first.
  Result<MountList> WithId(int id) const;
  Result<MountList> AtOrUnder(const AbsolutePath& path) const;
  Result<MountList> Around(const MountEntry& mount) const;

 private:
  explicit MountInfo(const std::string& text) : text_("\n" + text) {}

  Result<MountList> LinesWith(std::string_view needle) const;

  std::string text_;  // Every line follows a line end.
};

// As MountTable::OtherNamespaces. `ours` shows the files that keep a namespace with no process.
Result<MountNamespaces> ReadOtherNamespaces(const MountList& ours, std::optional<NamespaceId> only);

}  // namespace csi_shim
