#include "doctor/processes.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/un.h>

#include "base/text.h"
#include "os/descriptor_io.h"
#include "os/system_disk.h"
#include "os/unix_socket.h"

namespace csi_shim::doctor {
namespace {

constexpr std::size_t kProcFileLimit = 65536;

AbsolutePath ProcOf(pid_t pid) { return AbsolutePath() / fmt::format("proc/{}", pid); }

std::vector<std::string> NamesIn(const AbsolutePath& directory) {
  auto names = SystemDisk().List(directory);
  return names ? std::move(*names) : std::vector<std::string>();
}

std::string LinkText(const AbsolutePath& link) {
  const auto text = SystemDisk().ReadLink(link);
  return text ? text->value_or("") : "";
}

pid_t ParentOf(pid_t pid) {
  const auto status = ReadFile((ProcOf(pid) / "status").str(), kProcFileLimit);
  if (!status) return 0;
  constexpr std::string_view kKey = "PPid:";
  for (const std::string_view line : Split(*status, '\n')) {
    if (line.starts_with(kKey))
      return ParseInteger<pid_t>(Trim(line.substr(kKey.size()))).value_or(0);
  }
  return 0;
}

}  // namespace

std::vector<OpenFile> ListOpenFiles() {
  std::vector<OpenFile> files;
  for (const std::string& name : NamesIn(AbsolutePath() / "proc")) {
    const auto pid = ParseInteger<pid_t>(name);
    if (!pid || *pid == getpid()) continue;
    const AbsolutePath proc = ProcOf(*pid);
    const auto command = ReadFile((proc / "comm").str(), kProcFileLimit);
    if (!command) continue;
    std::vector<AbsolutePath> links = {proc / "cwd", proc / "exe"};
    for (const std::string& fd : NamesIn(proc / "fd")) links.push_back(proc / "fd" / fd);
    for (const AbsolutePath& link : links) {
      // With an empty mask and no sync, the answer comes from the kernel's memory.
      struct statx status = {};
      if (statx(AT_FDCWD, link.c_str(), AT_STATX_DONT_SYNC, 0, &status) != 0) continue;
      files.push_back({*pid, std::string(Trim(*command)),
                       makedev(status.stx_dev_major, status.stx_dev_minor),
                       static_cast<int>(status.stx_mnt_id)});
    }
  }
  return files;
}

std::string MountNamespaceOf(pid_t pid) { return LinkText(ProcOf(pid) / "ns/mnt"); }

std::vector<pid_t> Ancestors() {
  constexpr std::size_t kDeepest = 256;
  std::vector<pid_t> ancestors = {1};
  for (pid_t pid = getppid(); pid > 1 && ancestors.size() < kDeepest; pid = ParentOf(pid)) {
    ancestors.push_back(pid);
  }
  return ancestors;
}

bool IsInFirstPidNamespace() {
  // The kernel gives the first one a fixed number, PROC_PID_INIT_INO.
  return LinkText(AbsolutePath() / "proc/self/ns/pid") == "pid:[4026531836]";
}

std::optional<pid_t> ListenerOf(const AbsolutePath& socket_path) {
  const auto file = SocketFile::Open(socket_path);
  if (!file) return std::nullopt;
  sockaddr_un address = {.sun_family = AF_UNIX};
  file->Address().copy(address.sun_path, sizeof address.sun_path - 1);
  const UniqueFd client(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  ucred peer = {};
  socklen_t size = sizeof peer;
  if (connect(client.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      getsockopt(client.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return std::nullopt;
  }
  return peer.pid;
}

}  // namespace csi_shim::doctor
