#include "os/unix_socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "os/atomic_file.h"
#include "os/system_disk.h"

namespace csi_shim {

Result<SocketFile> SocketFile::Open(const AbsolutePath& path) {
  SocketFile file;
  file.path_ = path;
  file.fd_.Reset(open(path.c_str(), O_PATH | O_CLOEXEC));
  struct stat status = {};
  if (!file.fd_ || fstat(file.fd_.get(), &status) != 0) {
    return OsError("connecting to", path.str()).As(ErrorCode::kRetry);
  }
  if (!S_ISSOCK(status.st_mode)) return Retry("connecting to {}: it is not a socket", path);
  file.device_ = status.st_dev;
  file.inode_ = status.st_ino;
  return file;
}

std::string SocketFile::Address() const { return fmt::format("/proc/self/fd/{}", fd_.get()); }

bool SocketFile::IsCurrent() const {
  struct stat status = {};
  return stat(path_.c_str(), &status) == 0 && status.st_dev == device_ && status.st_ino == inode_;
}

Result<void> SocketFile::CheckListening() const {
  sockaddr_un address = {.sun_family = AF_UNIX};
  Address().copy(address.sun_path, sizeof address.sun_path - 1);
  const UniqueFd client(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  // EAGAIN is a listener with a full backlog.
  if (connect(client.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 ||
      errno == EAGAIN) {
    return {};
  }
  return OsError("connecting to", path_.str()).As(ErrorCode::kRetry);
}

bool AcceptsConnections(const AbsolutePath& socket_path) {
  const auto file = SocketFile::Open(socket_path);
  return file && file->CheckListening();
}

Result<UniqueFd> OpenDirectoryForSocket(const AbsolutePath& path) {
  const FileKind kind = CSI_TRY(SystemDisk().KindOf(path));
  if (kind != FileKind::kMissing && kind != FileKind::kSocket) {
    return Refused("{} exists and is not a socket", path);
  }
  if (AcceptsConnections(path)) return Refused("another server is listening on {}", path);
  CSI_TRY(MakeDirectories(SystemDisk(), path.Parent(), 0750));
  UniqueFd directory(open(path.Parent().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!directory) return OsError("opening", path.Parent().str());
  return directory;
}

// Under a short hidden name first, so that the path may be long, and is never without a socket.
Result<UniqueFd> ListenAt(const AbsolutePath& path) {
  const UniqueFd directory = CSI_TRY(OpenDirectoryForSocket(path));
  const std::string hidden = fmt::format("/proc/self/fd/{}/.listen-{}", directory.get(), getpid());
  sockaddr_un address = {.sun_family = AF_UNIX};
  hidden.copy(address.sun_path, sizeof address.sun_path - 1);
  unlink(hidden.c_str());
  UniqueFd listener(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!listener ||
      bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      chmod(hidden.c_str(), 0600) != 0 || listen(listener.get(), SOMAXCONN) != 0 ||
      rename(hidden.c_str(), path.c_str()) != 0) {
    return OsError("listening on", path.str());
  }
  return listener;
}

}  // namespace csi_shim
