#include "os/system_host.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <set>

#include "base/text.h"
#include "os/descriptor_io.h"
#include "os/group_walk.h"
#include "os/processes.h"

namespace csi_shim {
namespace {

// The built-in driver runs in our process, and a FlexVolume driver in a child.
std::optional<pid_t> ProcessOf(std::string_view endpoint) {
  constexpr std::string_view kScheme = "unix://";
  if (!endpoint.starts_with(kScheme)) return getpid();
  const auto socket = AbsolutePath::Parse(endpoint.substr(kScheme.size()));
  return socket ? ListenerOf(*socket) : std::nullopt;
}

}  // namespace

Result<std::string> SystemHost::BootId() const {
  const std::string text = CSI_TRY(ReadFile("/proc/sys/kernel/random/boot_id", 4096));
  return std::string(Trim(text));
}

std::vector<NamespaceId> SystemHost::OuterNamespaces() const {
  std::set<NamespaceId> outer;
  for (const pid_t pid : Ancestors()) outer.insert(MountNamespaceOf(pid));
  outer.erase(0);
  outer.erase(MountNamespaceOf(getpid()));
  return {outer.begin(), outer.end()};
}

NamespaceId SystemHost::NamespaceOfDriver(std::string_view endpoint) const {
  const auto pid = ProcessOf(endpoint);
  return pid ? MountNamespaceOf(*pid) : 0;
}

bool SystemHost::SeesAnother(std::string_view endpoint, const AbsolutePath& path) const {
  const auto pid = ProcessOf(endpoint);
  const UniqueFd root(pid ? open(fmt::format("/proc/{}/root", *pid).c_str(), O_PATH | O_CLOEXEC)
                          : -1);
  struct stat ours = {};
  if (!root || stat(path.c_str(), &ours) != 0) return false;
  open_how how = {.flags = O_PATH | O_CLOEXEC, .resolve = RESOLVE_IN_ROOT};
  const UniqueFd found(
      static_cast<int>(syscall(SYS_openat2, root.get(), path.c_str(), &how, sizeof how)));
  if (!found) return errno == ENOENT;
  struct stat theirs = {};
  return fstat(found.get(), &theirs) == 0 &&
         (theirs.st_dev != ours.st_dev || theirs.st_ino != ours.st_ino);
}

Result<std::vector<ProbeAnswer>> SystemHost::Probe(const std::vector<AbsolutePath>& mount_points,
                                                   const Call& call) const {
  return prober_.Probe(mount_points, call);
}

Result<std::string> SystemHost::GiveToGroup(const AbsolutePath& mount_point, gid_t group,
                                            const Call& call) {
  return GiveTreeToGroup(mount_point, group, call);
}

}  // namespace csi_shim
