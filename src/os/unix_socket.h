#pragma once

#include <sys/types.h>

#include <string>

#include "base/path.h"
#include "base/unique_fd.h"

namespace csi_shim {

// One socket file, held open. A path may be given to a new socket, but this stays the same one, and
// its address is short however long the path is.
class SocketFile {
 public:
  // Follows symlinks. kRetry if there is no socket at `path`.
  static Result<SocketFile> Open(const AbsolutePath& path);

  const AbsolutePath& path() const { return path_; }
  // A path that reaches this very socket, within this process, while this object lives.
  std::string Address() const;
  // Whether path() still names this socket.
  bool IsCurrent() const;
  // Connects and hangs up. kRetry if nobody listens.
  Result<void> CheckListening() const;

 private:
  SocketFile() = default;

  AbsolutePath path_;
  UniqueFd fd_;  // Also keeps the inode's number from being reused.
  dev_t device_ = 0;
  ino_t inode_ = 0;
};

bool AcceptsConnections(const AbsolutePath& socket_path);

// For a new server at `path`: refuses a live socket or any other file there, and makes and opens
// its directory.
Result<UniqueFd> OpenDirectoryForSocket(const AbsolutePath& path);
// A listening socket that only its owner can use, in place of a dead one. It does not block.
Result<UniqueFd> ListenAt(const AbsolutePath& path);

}  // namespace csi_shim
