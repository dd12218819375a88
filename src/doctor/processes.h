// What /proc says about the processes that we can see. Nothing here waits for a filesystem.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/path.h"

namespace csi_shim::doctor {

// A descriptor or a working directory.
struct OpenFile {
  pid_t pid = 0;
  std::string command;
  dev_t device = 0;
  int mount_id = 0;
};

// Those of every process but ours.
std::vector<OpenFile> ListOpenFiles();

// Such as "mnt:[4026531841]". Empty if it cannot be read.
std::string MountNamespaceOf(pid_t pid);

// Our parent, its parent and so on, and process 1.
std::vector<pid_t> Ancestors();

// Whether /proc can show every process of the machine.
bool IsInFirstPidNamespace();

// The process that listens on a socket, or 0 if it is outside our PID namespace. Nothing if nobody
// takes the connection.
std::optional<pid_t> ListenerOf(const AbsolutePath& socket_path);

}  // namespace csi_shim::doctor
