#include "os/mount_syscalls.h"

#include <fcntl.h>
#include <sys/fanotify.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/text.h"
#include "kernel_view/mount_relations.h"

namespace csi_shim {
namespace {

// New system calls have the same distance from each other on every architecture.
constexpr long kStatmount = SYS_pidfd_open + 23;
constexpr long kListmount = SYS_pidfd_open + 24;

struct MountQuestion {
  std::uint32_t size = sizeof(MountQuestion);
  std::uint32_t reserved = 0;
  UniqueMountId id = 0;
  std::uint64_t detail = 0;  // The parts to tell, or the mount after which a list goes on.
};

// The parts of an answer. A text that would be empty is left out.
constexpr std::uint64_t kNumbersPart = 0x3;
constexpr std::uint64_t kRootPart = 0x8;
constexpr std::uint64_t kMountPointPart = 0x10;
constexpr std::uint64_t kTypePart = 0x20;
constexpr std::uint64_t kOptionsPart = 0x80;
constexpr std::uint64_t kSubtypePart = 0x100;
constexpr std::uint64_t kSourcePart = 0x200;

// The start of statmount's answer. Each `_at` is an offset into the texts.
struct MountAnswer {
  static constexpr std::size_t kTextsStart = 512;

  std::uint32_t size, options_at;
  std::uint64_t parts;
  std::uint32_t device_major, device_minor;
  std::uint64_t magic;
  std::uint32_t filesystem_flags, type_at;
  UniqueMountId unique_id, unique_parent_id;
  std::uint32_t id, parent_id;
  std::uint64_t attributes, propagation, peer_group, master, propagates_from;
  std::uint32_t root_at, mount_point_at;
  std::uint64_t namespace_id;
  std::uint32_t subtype_at, source_at;
};

// Spelt as in the table.
std::string FlagsOf(const MountAnswer& answer) {
  const auto has = [&](std::uint64_t attribute) { return (answer.attributes & attribute) != 0; };
  const auto filesystem_has = [&](unsigned flag) { return (answer.filesystem_flags & flag) != 0; };
  const std::uint64_t atime = answer.attributes & MOUNT_ATTR__ATIME;
  std::string flags = has(MOUNT_ATTR_RDONLY) || filesystem_has(MS_RDONLY) ? "ro" : "rw";
  for (const auto& [is_set, name] : {std::pair(has(MOUNT_ATTR_NOSUID), ",nosuid"),
                                     {has(MOUNT_ATTR_NODEV), ",nodev"},
                                     {has(MOUNT_ATTR_NOEXEC), ",noexec"},
                                     {atime == MOUNT_ATTR_NOATIME, ",noatime"},
                                     {has(MOUNT_ATTR_NODIRATIME), ",nodiratime"},
                                     {atime == MOUNT_ATTR_RELATIME, ",relatime"},
                                     {has(MOUNT_ATTR_NOSYMFOLLOW), ",nosymfollow"},
                                     {has(MOUNT_ATTR_IDMAP), ",idmapped"},
                                     {filesystem_has(MS_SYNCHRONOUS), ",sync"},
                                     {filesystem_has(MS_DIRSYNC), ",dirsync"},
                                     {filesystem_has(MS_LAZYTIME), ",lazytime"}}) {
    if (is_set) flags += name;
  }
  return flags;
}

std::optional<MountEntry> DecodeAnswer(const std::string& bytes) {
  MountAnswer answer = {};
  std::memcpy(&answer, bytes.data(), sizeof answer);
  const auto text = [&](std::uint64_t part, std::uint32_t offset) {
    return (answer.parts & part) == 0 ? std::string_view()
                                      : &bytes.at(MountAnswer::kTextsStart + offset);
  };
  const std::string_view mount_point = text(kMountPointPart, answer.mount_point_at);
  if (mount_point.empty()) return std::nullopt;
  MountEntry entry = {.id = static_cast<int>(answer.id),
                      .parent_id = static_cast<int>(answer.parent_id),
                      .device = makedev(answer.device_major, answer.device_minor),
                      .mount_point = KernelPath(mount_point),
                      .fs_type = std::string(text(kTypePart, answer.type_at)),
                      .source = std::string(text(kSourcePart, answer.source_at)),
                      .options = FlagsOf(answer),
                      .peer_group = static_cast<int>(answer.peer_group),
                      .master = static_cast<int>(answer.master)};
  SetRoot(entry, text(kRootPart, answer.root_at));
  const std::string_view subtype = text(kSubtypePart, answer.subtype_at);
  if (!subtype.empty()) entry.fs_type.append(".").append(subtype);
  const std::string_view options = text(kOptionsPart, answer.options_at);
  if (!options.empty()) entry.options.append(",").append(options);
  entry.read_only = entry.options.starts_with("ro") ||
                    std::ranges::count(Split(options, ','), "emergency_ro") > 0;
  entry.has_gone_read_only = entry.read_only && (answer.attributes & MOUNT_ATTR_RDONLY) == 0;
  return entry;
}

constexpr std::uint64_t kAttachEvent = 0x1000000;
constexpr std::uint64_t kDetachEvent = 0x2000000;

struct MountEvent {
  fanotify_event_metadata metadata;
  fanotify_event_info_header header;
  UniqueMountId id;
};

}  // namespace

AbsolutePath KernelPath(std::string_view text) {
  return AbsolutePath() / text.substr(text.starts_with('/') ? 1 : 0);
}

void SetRoot(MountEntry& mount, std::string_view text) {
  constexpr std::string_view kDeleted = "//deleted";
  mount.is_deleted = text.ends_with(kDeleted);
  if (mount.is_deleted) text.remove_suffix(kDeleted.size());
  // Every directory of an export shows one number and the root "/". Only the source tells them
  // apart.
  if (const std::size_t path = mount.source.find(":/"); IsNfs(mount) && path != std::string::npos) {
    const auto root = AbsolutePath::Parse(mount.source.substr(path + 1));
    mount.root = root ? *root : AbsolutePath();
    return;
  }
  mount.root = KernelPath(text);
}

Result<std::vector<UniqueMountId>> ListMountIds() {
  std::vector<UniqueMountId> ids;
  std::array<UniqueMountId, 1024> page{};
  MountQuestion question = {.id = ~UniqueMountId()};  // From the root.
  while (true) {
    const long count = syscall(kListmount, &question, page.data(), page.size(), 0);
    if (count < 0) return OsError("listing", "the mounts");
    if (count == 0) return ids;
    ids.insert(ids.end(), page.begin(), page.begin() + count);
    question.detail = ids.back();
  }
}

Result<std::optional<MountEntry>> StatMount(UniqueMountId id) {
  const MountQuestion question = {.id = id,
                                  .detail = kNumbersPart | kRootPart | kMountPointPart | kTypePart |
                                            kOptionsPart | kSubtypePart | kSourcePart};
  constexpr std::size_t kLargest = 1 << 20;
  for (std::string bytes(2048, '\0');; bytes.resize(bytes.size() * 2)) {
    if (syscall(kStatmount, &question, bytes.data(), bytes.size(), 0) == 0) {
      return DecodeAnswer(bytes);
    }
    if (errno == ENOENT) return std::nullopt;
    if (errno != EOVERFLOW || bytes.size() >= kLargest) return OsError("looking at", "a mount");
  }
}

std::optional<MountEntry> StatMountAt(const AbsolutePath& path) {
  constexpr unsigned kUniqueId = 0x4000;
  // The kernels that can list the parts which they know also know all that we ask for.
  constexpr std::uint64_t kKnownPartsPart = 0x1000;
  struct statx status = {};
  if (statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC,
            kUniqueId, &status) != 0 ||
      (status.stx_mask & kUniqueId) == 0)
    return std::nullopt;
  static const bool tells_all = [&] {
    const MountQuestion question = {.id = status.stx_mnt_id, .detail = kKnownPartsPart};
    std::array<MountAnswer, 8> answer = {};
    return syscall(kStatmount, &question, answer.data(), sizeof answer, 0) == 0 &&
           (answer[0].parts & kKnownPartsPart) != 0;
  }();
  const auto mount = tells_all ? StatMount(status.stx_mnt_id) : std::nullopt;
  return mount ? *mount : std::nullopt;
}

Result<MountEvents> MountEvents::Open() {
  constexpr unsigned kReportMounts = 0x4000;
  constexpr unsigned kMarkNamespace = 0x110;
  const UniqueFd space(open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC));
  UniqueFd queue(fanotify_init(kReportMounts | FAN_CLOEXEC | FAN_NONBLOCK, O_RDONLY));
  if (!queue || fanotify_mark(queue.get(), FAN_MARK_ADD | kMarkNamespace,
                              kAttachEvent | kDetachEvent, space.get(), nullptr) != 0) {
    return OsError("watching", "the mounts");
  }
  return MountEvents(std::move(queue));
}

std::optional<std::vector<UniqueMountId>> MountEvents::Take() {
  std::optional<std::vector<UniqueMountId>> changed(std::in_place);
  std::array<MountEvent, 64> events;
  for (ssize_t bytes = 0; (bytes = read(queue_.get(), events.data(), sizeof events)) > 0;) {
    // Only the notice of lost events has another size.
    if (bytes % sizeof(MountEvent) != 0) changed.reset();
    for (std::size_t i = 0; changed && i < bytes / sizeof(MountEvent); ++i) {
      const MountEvent& event = events.at(i);
      const bool is_plain =
          event.metadata.event_len == sizeof event &&
          (event.metadata.mask == kAttachEvent || event.metadata.mask == kDetachEvent);
      is_plain ? changed->push_back(event.id) : changed.reset();
    }
  }
  return errno == EAGAIN ? changed : std::nullopt;
}

}  // namespace csi_shim
