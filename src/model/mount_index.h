// A mount table, arranged so that a question about one path does not cost a pass over it.
#pragma once

#include <map>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "model/mount_table.h"

namespace csi_shim {

// A directory, as a filesystem and a path within it. Where the table does not show the filesystem,
// it is 0 and the path as we spell it.
using Place = std::pair<dev_t, AbsolutePath>;

// Points into the table.
using MountsById = std::unordered_map<int, const MountEntry*>;
MountsById IndexById(const MountList& table);

// Pointers to values, by place. Those of one place stay in the order in which they were added.
template <typename Value>
class PathIndex {
 public:
  using Values = std::vector<const Value*>;

  void Add(const Place& place, const Value& value) {
    values_.emplace(Key(place.first, place.second.str()), &value);
  }

  Values At(const Place& place) const {
    Values found;
    const auto [first, last] = values_.equal_range({place.first, place.second.str()});
    for (auto entry = first; entry != last; ++entry) found.push_back(entry->second);
    return found;
  }

  Values AtOrUnder(const Place& place) const {
    Values found = At(place);
    const std::string inside = place.second.IsRoot() ? "/" : place.second.str() + "/";
    for (auto entry = values_.upper_bound({place.first, inside});
         entry != values_.end() && entry->first.first == place.first &&
         entry->first.second.starts_with(inside);
         ++entry) {
      found.push_back(entry->second);
    }
    return found;
  }

 private:
  using Key = std::pair<dev_t, std::string>;
  std::multimap<Key, const Value*> values_;
};

// This namespace's mounts at one moment, oldest first. A MountTable makes one for each state of the
// table, and all who ask share it. Thread-safe.
class MountIndex {
 public:
  explicit MountIndex(MountList table) : table_(std::move(table)), by_id_(IndexById(table_)) {}

  auto begin() const { return table_.begin(); }
  auto end() const { return table_.end(); }
  const MountList& all() const { return table_; }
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
  struct ByPath {
    PathIndex<MountEntry> mount_point;
    PathIndex<MountEntry> shown;
  };
  // Built when first needed: most tables are only asked for a mount's id.
  const ByPath& by_path() const;

  MountList table_;
  MountsById by_id_;
  mutable std::once_flag has_paths_;
  mutable ByPath by_path_;
};

}  // namespace csi_shim
