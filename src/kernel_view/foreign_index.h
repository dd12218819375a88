// The mounts of the other namespaces, arranged as a MountIndex arranges ours.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernel_view/mount_relations.h"
#include "model/mount_index.h"

namespace csi_shim {

struct ForeignMount {
  const MountNamespace* where;
  const MountEntry* mount;
  const MountEntry* parent;  // Null if that table does not show it.
  Place place;

  // Whether an unmount at the same place, on our mount `carrier`, would take it away too.
  bool Follows(const MountEntry* carrier) const;
  // Its mount point, as a path that works from here. Needs a process in its namespace.
  AbsolutePath FromOutside() const;
  // Such as "process 12 (nginx) has it mounted at /data in another mount namespace".
  std::string Describe(std::string_view what = "it") const;
};

class ForeignIndex {
 public:
  explicit ForeignIndex(MountNamespaces namespaces);
  ForeignIndex(ForeignIndex&&) = default;

  const std::vector<ForeignMount>& all() const { return mounts_; }
  // What could not be read, so that there may be more. Empty if nothing.
  const std::string& gap() const { return namespaces_.gap; }
  // As MountIndex's.
  std::vector<const ForeignMount*> Showing(const Place& shown) const;

  // Those at or under the directory that we call `path`, by whatever name they know it.
  std::vector<const ForeignMount*> On(const MountIndex& ours, const AbsolutePath& path) const;

 private:
  MountNamespaces namespaces_;
  std::vector<ForeignMount> mounts_;
  PathIndex<ForeignMount> by_place_;
  PathIndex<ForeignMount> by_shown_;
};

}  // namespace csi_shim
