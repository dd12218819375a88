#include "volume_plugin/in_volume.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <array>

#include "mounter/holders.h"
#include "os/forked_task.h"
#include "store/volume_reader.h"

namespace csi_shim::plugin {
namespace {

constexpr std::string_view kMarker = ".csi-shim-shows-data";

// `work` gives an errno or 0, and may only make system calls.
Result<VolumeTop> InChild(const AbsolutePath& target, const Call& call,
                          const std::function<int(int directory, VolumeTop&)>& work) {
  struct {
    int problem = 0;
    VolumeTop top;
  } report;
  const ForkedTask task = CSI_TRY(Fork([&](int report_fd) {
    const int directory = open(target.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    report.problem = directory < 0 ? errno : work(directory, report.top);
    if (write(report_fd, &report, sizeof report) < 0) _exit(1);
  }));
  if (WaitUntilReadable({task.reports.get()}, DeadlineOf(call), call.stop).empty() ||
      read(task.reports.get(), &report, sizeof report) != sizeof report) {
    return Retry("preparing {}: its filesystem does not answer", target);
  }
  if (report.problem != 0)
    return OsError("preparing", (target / kDataDirectory).str(), report.problem);
  return report.top;
}

}  // namespace

Result<HolderNames> ContainersOf(const MounterParts& parts, const VolumeId& volume,
                                 const AbsolutePath& target) {
  const VolumeState state = CSI_TRY(ReadVolume(parts.root, CSI_TRY(VolumeKey::Of(volume))));
  const auto searches =
      CSI_TRY(SearchesFor(parts, state, {state.staging_path, target}, /*is_before_call=*/true));
  if (searches.empty()) return HolderNames();
  const auto scan = CSI_TRY(parts.ScanNode());
  std::vector<Holder> holders = WhatKeepsBusy(*scan, target);
  for (const HolderSearch& search : searches) {
    std::ranges::move(CSI_TRY(FindHoldersOf(parts.host, *scan, search)).holders,
                      std::back_inserter(holders));
  }
  return NamesOf(holders);
}

Result<VolumeTop> LookAtTop(const AbsolutePath& target, const Call& call) {
  return InChild(target, call, [](int directory, VolumeTop& top) {
    alignas(dirent64) std::array<char, 32768> buffer;
    ssize_t bytes = 0;
    while ((bytes = getdents64(directory, buffer.data(), buffer.size())) > 0) {
      for (ssize_t at = 0; at < bytes;) {
        const auto* entry = reinterpret_cast<const dirent64*>(&buffer.at(at));
        const std::string_view name = entry->d_name;
        at += entry->d_reclen;
        if (name == "." || name == ".." || name == "lost+found") continue;
        (name == kMarker          ? top.has_marker
         : name == kDataDirectory ? top.has_data
                                  : top.has_more) = true;
      }
    }
    return bytes < 0 ? errno : 0;
  });
}

Result<void> GiveDirectoryTo(const AbsolutePath& directory, const DirectoryOwner& owner,
                             const Call& call) {
  if (!owner.user && !owner.group) return {};
  CSI_TRY(InChild(directory, call, [&](int fd, VolumeTop&) {
    struct stat status = {};
    const bool is_done =
        fstat(fd, &status) == 0 &&
        fchown(fd, owner.user.value_or(status.st_uid), owner.group.value_or(status.st_gid)) == 0 &&
        // With no user named, it is the group that is meant to write.
        (owner.user || fchmod(fd, (status.st_mode & ALLPERMS) | S_IRWXG) == 0);
    return is_done ? 0 : errno;
  }));
  return {};
}

Result<void> MakeDataDirectory(const AbsolutePath& target, mode_t mode, const Call& call) {
  const std::string data(kDataDirectory);
  const std::string marker(kMarker);
  CSI_TRY(InChild(target, call, [&](int directory, VolumeTop&) {
    umask(0);
    // A reader, or a full volume, goes without.
    close(openat(directory, marker.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444));
    const int problem = mkdirat(directory, data.c_str(), mode) == 0 ? 0 : errno;
    // An engine would follow a symlink out of the volume.
    struct stat status = {};
    if (fstatat(directory, data.c_str(), &status, AT_SYMLINK_NOFOLLOW) != 0) return problem;
    return S_ISDIR(status.st_mode) ? 0 : ENOTDIR;
  }));
  return {};
}

}  // namespace csi_shim::plugin
