#include "os/mount_operations.h"

#include <fcntl.h>
#include <libmount.h>
#include <sys/mount.h>
#include <sys/statvfs.h>

#include <array>
#include <cstdlib>
#include <memory>
#include <tuple>

#include "base/text.h"
#include "base/unique_fd.h"

namespace csi_shim {
namespace {

using MountContext = std::unique_ptr<libmnt_context, void (*)(libmnt_context*)>;

// One restriction, as mount, mount_setattr and statvfs each spell it.
struct Restriction {
  unsigned long flag;
  unsigned attribute;
  unsigned long reported;
};

constexpr std::array<Restriction, 5> kRestrictions = {{
    {MS_RDONLY, MOUNT_ATTR_RDONLY, ST_RDONLY},
    {MS_NOSUID, MOUNT_ATTR_NOSUID, ST_NOSUID},
    {MS_NODEV, MOUNT_ATTR_NODEV, ST_NODEV},
    {MS_NOEXEC, MOUNT_ATTR_NOEXEC, ST_NOEXEC},
    {MS_NODIRATIME, MOUNT_ATTR_NODIRATIME, ST_NODIRATIME},
}};
constexpr unsigned long kAccessTimeFlags = MS_NOATIME | MS_RELATIME | MS_STRICTATIME;

Result<unsigned long> KernelFlagsOf(const std::vector<std::string>& flags) {
  const std::string options = Join(flags, ",");
  unsigned long bits = 0;
  unsigned long userspace = 0;
  if (options.find('\0') != std::string::npos ||
      mnt_optstr_get_flags(options.c_str(), &bits, mnt_get_builtin_optmap(MNT_LINUX_MAP)) != 0 ||
      mnt_optstr_get_flags(options.c_str(), &userspace,
                           mnt_get_builtin_optmap(MNT_USERSPACE_MAP)) != 0) {
    return Usage("the mount flags cannot be parsed");
  }
  if ((bits & (MS_BIND | MS_MOVE | MS_REMOUNT)) != 0 ||
      (userspace & (MNT_MS_LOOP | MNT_MS_OFFSET | MNT_MS_SIZELIMIT)) != 0) {
    return Usage("bind, move, remount, loop, offset and sizelimit cannot be used as mount flags");
  }
  return bits;
}

MountContext NewMountContext(const AbsolutePath& target) {
  MountContext context(mnt_new_context(), mnt_free_context);
  mnt_context_disable_mtab(context.get(), 1);
  mnt_context_disable_helpers(context.get(), 1);
  mnt_context_disable_canonicalize(context.get(), 1);
  mnt_context_disable_swapmatch(context.get(), 1);
  mnt_context_enable_rwonly_mount(context.get(), 1);
  mnt_context_set_optsmode(context.get(), MNT_OMODE_NOTAB);
  mnt_context_set_target(context.get(), target.c_str());
  return context;
}

Result<void> OutcomeOf(const MountContext& context, int result, std::string_view action,
                       const AbsolutePath& target) {
  if (result == 0 && mnt_context_get_status(context.get()) == 1) return {};
  if (const int number = mnt_context_get_syscall_errno(context.get()); number != 0) {
    return OsError(action, target.str(), number);
  }
  std::array<char, 256> reason{};
  mnt_context_get_excode(context.get(), result, reason.data(), reason.size());
  return Failed("{} {}: {}", action, target, reason.data());
}

// The mount appears with its flags already set, in every namespace that it propagates to.
Result<void> BindInOneStep(const AbsolutePath& source, const AbsolutePath& target,
                           unsigned long bits) {
  mount_attr change = {};
  for (const Restriction& one : kRestrictions) {
    if ((bits & one.flag) != 0) change.attr_set |= one.attribute;
  }
  if ((bits & kAccessTimeFlags) != 0) change.attr_clr = MOUNT_ATTR__ATIME;
  if ((bits & MS_STRICTATIME) != 0) {
    change.attr_set |= MOUNT_ATTR_STRICTATIME;
  } else if ((bits & MS_NOATIME) != 0) {
    change.attr_set |= MOUNT_ATTR_NOATIME;
  }
  const UniqueFd copy(open_tree(AT_FDCWD, source.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC));
  if (!copy) return OsError("binding", source.str());
  if (mount_setattr(copy.get(), "", AT_EMPTY_PATH, &change, sizeof change) != 0) {
    return OsError("setting the mount flags of", target.str());
  }
  if (move_mount(copy.get(), "", AT_FDCWD, target.c_str(), MOVE_MOUNT_F_EMPTY_PATH) != 0) {
    return OsError("binding onto", target.str());
  }
  return {};
}

// For Linux before 5.12. A remount replaces all restrictions, so the source's are repeated.
Result<void> BindThenRemount(const AbsolutePath& source, const AbsolutePath& target,
                             unsigned long bits) {
  struct statvfs status = {};
  if (statvfs(source.c_str(), &status) != 0) return OsError("looking at", source.str());
  unsigned long wanted = bits & kAccessTimeFlags;
  for (const Restriction& one : kRestrictions) {
    if ((bits & one.flag) != 0 || (status.f_flag & one.reported) != 0) wanted |= one.flag;
  }
  const MountContext context = NewMountContext(target);
  mnt_context_set_source(context.get(), source.c_str());
  mnt_context_set_mflags(context.get(), MS_BIND);
  CSI_TRY(OutcomeOf(context, mnt_context_mount(context.get()), "binding onto", target));
  if (mount(nullptr, target.c_str(), nullptr, MS_REMOUNT | MS_BIND | wanted, nullptr) == 0) {
    return {};
  }
  const Error error = OsError("setting the mount flags of", target.str());
  std::ignore = UnmountTop(target);
  return error;
}

}  // namespace

Result<MountFlagSummary> SummarizeMountFlags(const std::vector<std::string>& flags) {
  const unsigned long bits = CSI_TRY(KernelFlagsOf(flags));
  char* rest = nullptr;
  mnt_split_optstr(Join(flags, ",").c_str(), nullptr, nullptr, &rest, 0, 0);
  const std::unique_ptr<char, void (*)(void*)> owned(rest, std::free);
  constexpr unsigned long kOfFilesystem = MS_SYNCHRONOUS | MS_DIRSYNC | MS_LAZYTIME;
  return MountFlagSummary{.read_only = (bits & MS_RDONLY) != 0,
                          .has_filesystem_options = owned || (bits & kOfFilesystem) != 0};
}

Result<void> MountFilesystem(const std::string& source, const AbsolutePath& target,
                             const std::string& fs_type, const std::vector<std::string>& flags) {
  CSI_TRY(KernelFlagsOf(flags));
  const MountContext context = NewMountContext(target);
  mnt_context_set_source(context.get(), source.c_str());
  if (!fs_type.empty()) mnt_context_set_fstype(context.get(), fs_type.c_str());
  if (!flags.empty()) mnt_context_set_options(context.get(), Join(flags, ",").c_str());
  auto mounted = OutcomeOf(context, mnt_context_mount(context.get()),
                           fmt::format("mounting {} on", source), target);
  if (mounted || mounted.error().os_error != EINVAL) return mounted;
  return mounted.error().WithHint("check the mount flags and the filesystem; dmesg has the reason");
}

Result<void> MountBind(const AbsolutePath& source, const AbsolutePath& target,
                       const std::vector<std::string>& flags) {
  const unsigned long bits = CSI_TRY(KernelFlagsOf(flags));
  auto bound = BindInOneStep(source, target, bits);
  if (bound || bound.error().os_error != ENOSYS) return bound;
  return BindThenRemount(source, target, bits);
}

Result<void> UnmountTop(const AbsolutePath& target) {
  // libmount would first stat the path, which hangs on a dead filesystem, and parse the whole
  // table.
  if (umount2(target.c_str(), UMOUNT_NOFOLLOW) == 0) return {};
  const Error error = OsError("unmounting", target.str());
  return error.os_error == EBUSY ? error.WithHint("stop the processes that use it") : error;
}

}  // namespace csi_shim
