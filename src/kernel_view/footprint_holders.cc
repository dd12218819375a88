#include "kernel_view/footprint_holders.h"

#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/text.h"

namespace csi_shim {
namespace {

// Our namespace's mounts of a footprint, sorted by what they mean.
struct MountsHere {
  std::vector<Holder> binds;
  std::set<Place> places;  // That all of them cover, so that their copies add nothing.
  std::vector<const MountEntry*> staying;
  bool has_bystander = false;  // One that is neither a holder nor leaving.

  // What another volume shows is held in that one's name.
  bool IsAnothers(const MountEntry& mount) const {
    return std::ranges::any_of(staying,
                               [&](const MountEntry* other) { return ShowsPartOf(mount, *other); });
  }
};

Place ShownBy(const Footprint& footprint) { return {footprint.filesystem, footprint.part}; }

// Tables list the oldest first. A mount that is older than ours is where ours was bound from.
bool IsSource(const MountEntry* mount, const MountEntry* ours, const Footprint& footprint) {
  return ours != nullptr ? mount < ours : footprint.has_source;
}

MountsHere SortMountsHere(const MountIndex& index, const HolderSearch& search, const Place& shown) {
  const auto own = index.by_id().find(search.mount_id.value_or(-1));
  const MountEntry* ours = own == index.by_id().end() ? nullptr : own->second;
  MountsHere here;
  std::vector<const MountEntry*> strangers;
  for (const MountEntry* mount : index.Showing(shown)) {
    const MountRole role = search.role_of(*mount);
    if (role == MountRole::kStrangers && !IsSource(mount, ours, search.footprint)) {
      strangers.push_back(mount);
      continue;
    }
    here.places.insert(PlaceOf(*mount, index.by_id()));
    if (role == MountRole::kStaying) here.staying.push_back(mount);
    here.has_bystander |= role != MountRole::kLeaving;
  }
  for (const MountEntry* mount : strangers) {
    const bool is_of_inner_volume = std::ranges::any_of(here.staying, [&](const MountEntry* other) {
      return other->root != shown.second && ShowsPartOf(*mount, *other);
    });
    if (!here.places.insert(PlaceOf(*mount, index.by_id())).second || is_of_inner_volume) continue;
    here.binds.push_back({fmt::format("it is mounted at {}", mount->mount_point), mount});
  }
  return here;
}

// One search, through one scan.
class Finder {
 public:
  Finder(const Host& host, const NodeScan& scan, const HolderSearch& search)
      : host_(host), scan_(scan), search_(search), footprint_(search.footprint) {}

  Result<HolderReport> Find() {
    SearchMounts(ShownBy(footprint_));
    CSI_TRY(footprint_.is_raw ? SearchDevice() : SearchFiles());
    if (!holders_.empty()) return HolderReport{std::move(holders_)};
    CSI_TRY(CheckNoGap(scan_.foreign().gap()));
    CSI_TRY(CheckNoGap(scan_.files().gap));
    return HolderReport{.is_unexplained = !search_.is_before_call && CSI_TRY(IsUnexplained())};
  }

 private:
  // The number of a tmpfs that has ended goes to the next filesystem.
  bool IsSameInstance(const MountEntry& mount, pid_t seen_by) const {
    const auto& [token, id] = footprint_.instance;
    if (search_.mount_id || id == 0 || !token.empty()) return true;
    // The id of a btrfs has 32 bits under its mark, and that of a tmpfs has 63.
    if (mount.fs_type == "btrfs") return (id << 1U) >> 33U == 0;
    if (mount.fs_type != "tmpfs") return false;
    const std::string root = seen_by == 0 ? "" : fmt::format("/proc/{}/root", seen_by);
    const auto now =
        host_.InstanceOf(mount, AbsolutePath() / (root + mount.mount_point.str()).substr(1));
    return !now || now->files_id == 0 || now->files_id == id;
  }

  // The driver's mounts are its own to take away, unless it shares them with the host.
  bool IsDrivers(NamespaceId id) {
    if (!drivers_namespace_) drivers_namespace_ = search_.drivers_namespace();
    return id == drivers_namespace_ && !IsOuter(id);
  }

  bool IsOuter(NamespaceId id) {
    if (!outer_) outer_ = host_.OuterNamespaces();
    return std::ranges::count(*outer_, id) > 0;
  }

  void SearchMounts(const Place& shown) {
    MountsHere here = SortMountsHere(scan_.ours(), search_, shown);
    std::erase_if(here.binds, [&](const Holder& bind) { return !IsSameInstance(*bind.mount, 0); });
    std::ranges::move(here.binds, std::back_inserter(holders_));
    has_bystander_ |= here.has_bystander;
    is_shared_ |= std::ranges::count(here.staying, shown.second, &MountEntry::root) > 0;

    const auto elsewhere = scan_.foreign().Showing(shown);
    if (elsewhere.empty()) return;
    std::set<const ForeignMount*> copies;
    for (const AbsolutePath& path : search_.mount_points) {
      for (const ForeignMount* copy : scan_.foreign().On(scan_.ours(), path)) copies.insert(copy);
    }
    std::map<const MountNamespace*, const MountEntry*> ours_in;
    for (const ForeignMount* other : elsewhere) {
      if (copies.contains(other)) ours_in.emplace(other->where, other->mount);
    }
    for (const ForeignMount* other : elsewhere) {
      if (here.IsAnothers(*other->mount)) continue;
      if (copies.contains(other)) {
        copies_.push_back(other);
      } else if (here.places.contains(other->place)) {
        continue;
      } else if (IsDrivers(other->where->id) ||
                 (IsOuter(other->where->id) &&
                  IsSource(other->mount, ours_in[other->where], footprint_))) {
        has_bystander_ = true;
      } else if (IsSameInstance(*other->mount, other->where->pid)) {
        holders_.push_back({.description = other->Describe(), .foreign = other});
      }
    }
  }

  void AddAll(const auto& range, const auto& holds) {
    for (auto entry = range.first; entry != range.second; ++entry) {
      if (holds(*entry->second)) holders_.push_back(HolderOf(*entry->second));
    }
  }

  bool LiesInAnotherPart(const OpenFile& file) const {
    return std::ranges::any_of(scan_.ours().Showing({footprint_.filesystem, AbsolutePath()}),
                               [&](const MountEntry* other) {
                                 if (other->root.IsAtOrUnder(footprint_.part)) return false;
                                 const auto answer = host_.LiesIn(file, other->mount_point);
                                 return answer && *answer;
                               });
  }

  // A file that is open on a mount of ours makes its unmount fail, so only the rest count.
  Result<void> SearchFiles() {
    const NodeScan::Files& files = scan_.files();
    for (const ForeignMount* copy : copies_) {
      if (IsDrivers(copy->where->id)) continue;
      AddAll(files.by_mount.equal_range(copy->mount->id), [](const OpenFile&) { return true; });
    }
    if (is_shared_) return {};
    const auto around = scan_.ours().Containing(ShownBy(footprint_));
    Result<void> known;
    const auto lies_in_it = [&](const OpenFile& file) {
      if (footprint_.part.IsRoot()) return true;
      // With the part out of our reach, any file could be its that we do not find in another.
      if (around.empty()) return !LiesInAnotherPart(file);
      const MountEntry& way = *around.front();
      const auto answer =
          host_.LiesIn(file, way.root == footprint_.part
                                 ? way.mount_point
                                 : way.mount_point / footprint_.part.RelativeTo(way.root));
      if (!answer && answer.error().os_error != ENOENT) known = answer.error();
      return answer && *answer;
    };
    const std::uint64_t id = footprint_.instance.files_id;
    if (id != 0) AddAll(files.detached.equal_range(id), lies_in_it);
    AddAll(files.detached.equal_range(footprint_.filesystem), [&](const OpenFile& file) {
      return (id == 0 || file.files_id == 0) && lies_in_it(file);
    });
    return holders_.empty() ? known : Result<void>();
  }

  // Whether another handle has the disk's filesystem mounted. A btrfs shows a made-up number.
  Result<bool> IsMountedForAnother(dev_t disk) {
    for (const MountEntry& mount : scan_.ours()) {
      if ((mount.device != disk && mount.fs_type != "btrfs") ||
          search_.role_of(mount) != MountRole::kStaying)
        continue;
      const auto disks = CSI_TRY(host_.DisksOf(mount));
      if (std::ranges::count(disks, disk, &BlockDevice::number) > 0) return true;
    }
    return false;
  }

  // No claim comes of opening a device, or of binding its file.
  Result<void> SearchDevice() {
    const NodeScan::Files& files = scan_.files();
    for (const auto& [name, partition] : CSI_TRY(host_.PartitionsOf(footprint_.device.number))) {
      SearchMounts({footprint_.filesystem, footprint_.part.Parent() / name});
      SearchMounts({partition, AbsolutePath()});
      AddAll(files.by_block_device.equal_range(partition), [](const OpenFile&) { return true; });
    }
    const bool is_anothers = CSI_TRY(IsMountedForAnother(footprint_.device.number));
    has_bystander_ |= is_anothers;
    if (is_shared_ || is_anothers) return {};
    SearchMounts({footprint_.device.number, AbsolutePath()});
    AddAll(files.by_block_device.equal_range(footprint_.device.number),
           [&](const OpenFile& file) { return !search_.is_before_call || !MayBeHelpers(file); });
    return {};
  }

  // A helper opens the device in /dev, here or in the driver's namespace.
  bool MayBeHelpers(const OpenFile& file) {
    if (file.pid == 0 || scan_.ours().by_id().contains(file.mount_id)) return true;
    return std::ranges::any_of(scan_.foreign().all(), [&](const ForeignMount& other) {
      return other.mount->id == file.mount_id &&
             (IsDrivers(other.where->id) || IsOuter(other.where->id));
    });
  }

  // For after our own mounts are gone.
  Result<bool> IsUnexplained() {
    if (has_bystander_) return false;
    if (footprint_.is_raw) return host_.IsOpenExclusively(footprint_.device);
    const Life life = CSI_TRY(host_.LifeOf(footprint_.filesystem, footprint_.instance.token));
    if (life == Life::kUnprovable
            ? !footprint_.HasDevice() || !CSI_TRY(host_.IsOpenExclusively(footprint_.device))
            : life == Life::kEnded) {
      return false;
    }
    const Place whole = {footprint_.filesystem, AbsolutePath()};
    if (!scan_.ours().Showing(whole).empty()) return false;
    // A copy of our own that no rmdir has taken away explains nothing.
    return std::ranges::all_of(scan_.foreign().Showing(whole), [&](const ForeignMount* other) {
      return std::ranges::count(copies_, other) > 0;
    });
  }

  const Host& host_;
  const NodeScan& scan_;
  const HolderSearch& search_;
  const Footprint& footprint_;
  std::vector<Holder> holders_;
  std::vector<const ForeignMount*> copies_;  // Of our own mounts.
  bool has_bystander_ = false;
  bool is_shared_ = false;  // Another volume shows just the same.
  std::optional<NamespaceId> drivers_namespace_;
  std::optional<std::vector<NamespaceId>> outer_;
};

// A device file that is bound under another name than its own. Any filesystem can hold one: /dev
// is a tmpfs on a node that is itself a container, and some drivers make files of their own.
bool MayBeRawVolume(const Host& host, const ForeignMount& other) {
  const MountEntry& mount = *other.mount;
  if (mount.root.IsRoot() || mount.mount_point.str().ends_with(mount.root.str())) return false;
  if (mount.fs_type == "devtmpfs") return true;
  if (other.where->pid == 0) return false;
  const auto device = host.DeviceAt(other.FromOutside());
  return !device || device->has_value();
}

}  // namespace

Result<bool> IsProvedFree(const Host& host, const Footprint& footprint) {
  const Life life = CSI_TRY(host.LifeOf(footprint.filesystem, footprint.instance.token));
  if (life != Life::kUnprovable || !footprint.HasDevice()) return life == Life::kEnded;
  return footprint.is_raw ? CSI_TRY(host.HasVanished(footprint.device))
                          : !CSI_TRY(host.IsOpenExclusively(footprint.device));
}

std::vector<Holder> FindBindsOf(const MountIndex& ours, const HolderSearch& search) {
  return SortMountsHere(ours, search, ShownBy(search.footprint)).binds;
}

Result<HolderReport> FindHoldersOf(const Host& host, const NodeScan& scan,
                                   const HolderSearch& search) {
  return Finder(host, scan, search).Find();
}

bool MayBeVolume(const MountEntry& mount) {
  constexpr auto kTypes = std::to_array<std::string_view>(
      {"btrfs", "ceph", "cifs", "fuse", "lustre", "nfs", "smb3", "zfs"});
  return !mount.mount_point.IsRoot() && mount.fs_type != "squashfs" && mount.fs_type != "fusectl" &&
         mount.fs_type != "nfsd" &&
         (major(mount.device) != 0 || std::ranges::any_of(kTypes, [&](std::string_view type) {
            return mount.fs_type.starts_with(type);
          }));
}

Result<std::vector<Holder>> FindOrphanedMounts(const Host& host, const NodeScan& scan,
                                               const AbsolutePath& path, std::string_view handle,
                                               bool is_raw) {
  // Only a namespace that came from ours can have got a mount from it.
  std::set<const MountNamespace*> descendants;
  const dev_t carrier = scan.ours().PlaceAt(path).first;
  for (const ForeignMount& other : scan.foreign().all()) {
    if (carrier == 0 || other.mount->device == carrier) descendants.insert(other.where);
  }
  std::vector<Holder> holders;
  std::set<pid_t> outsiders;  // Those whose root directory is in any other namespace.
  for (const ForeignMount& other : scan.foreign().all()) {
    const MountEntry& mount = *other.mount;
    if (!descendants.contains(other.where)) {
      for (auto [open, end] = scan.files().by_mount.equal_range(mount.id); open != end; ++open) {
        if (open->second->link.ends_with("/root")) outsiders.insert(open->second->pid);
      }
      continue;
    }
    const auto here = scan.ours().Containing({mount.device, mount.root});
    if (!here.empty() && here.front()->root == mount.root) continue;
    const bool is_named = mount.root.Name().ends_with(handle) || mount.source.ends_with(handle);
    if (is_named || (is_raw ? MayBeRawVolume(host, other) : here.empty() && MayBeVolume(mount))) {
      holders.push_back(
          {.description = other.Describe("what could be the volume"), .foreign = &other});
    }
  }
  // What a lazy unmount has left: a file on a disk that no mount of ours shows.
  for (const auto& [filesystem, file] : scan.files().detached) {
    if (!is_raw && filesystem == file->filesystem && major(filesystem) != 0 &&
        !outsiders.contains(file->pid) &&
        scan.ours().Showing({filesystem, AbsolutePath()}).empty()) {
      holders.push_back(HolderOf(*file));
    }
  }
  if (holders.empty()) CSI_TRY(CheckNoGap(scan.foreign().gap() + scan.files().gap));
  return holders;
}

}  // namespace csi_shim
