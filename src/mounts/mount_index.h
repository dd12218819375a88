// Mount tables, arranged so that a question about one path does not cost a pass over them.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "mounts/mount_relations.h"

namespace csi_shim {

// This namespace's mounts at one moment.
class MountIndex {
 public:
  explicit MountIndex(std::shared_ptr<const MountList> table);

  const MountList& all() const { return *table_; }
  const MountsById& by_id() const { return by_id_; }

  // By mount point, and oldest first within one.
  MountList AtOrUnder(const AbsolutePath& path) const;
  // Those that show that directory of that filesystem, or one inside it.
  std::vector<const MountEntry*> Showing(const Place& shown) const;
  // Those that show it, or one around it. The nearest comes first.
  std::vector<const MountEntry*> Containing(const Place& shown) const;
  // The mount that shows the directory in which `path` lies. Null in a chroot.
  const MountEntry* Around(const AbsolutePath& path) const;
  // What a mount at `path` would cover.
  Place PlaceAt(const AbsolutePath& path) const;
  // How many layers lie at `mount`'s mount point, from it downwards. Twins are not layers.
  std::size_t DepthOf(const MountEntry& mount) const;

 private:
  std::shared_ptr<const MountList> table_;
  MountsById by_id_;
  std::multimap<std::string, const MountEntry*> by_mount_point_;
  std::multimap<std::string, const MountEntry*> by_shown_;
};

struct ForeignMount {
  const MountNamespace* where;
  const MountEntry* mount;
  const MountEntry* parent;  // Null if that table does not show it.
  Place place;

  // Whether an unmount at the same place, on our mount `carrier`, would take it away too.
  bool Follows(const MountEntry* carrier) const;
  // Such as "process 12 (nginx) has it mounted at /data in another mount namespace".
  std::string Describe(std::string_view what = "it") const;
};

// The mounts of the other namespaces.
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
  std::multimap<std::string, const ForeignMount*> by_place_;
  std::multimap<std::string, const ForeignMount*> by_shown_;
};

}  // namespace csi_shim
