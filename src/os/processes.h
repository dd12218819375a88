// What /proc says about the processes that we can see. Nothing here waits for a filesystem.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "base/path.h"
#include "base/time.h"
#include "model/mount_table.h"

namespace csi_shim {

// Every process but ours.
Result<std::vector<pid_t>> OtherProcesses();

// Whether a failed look at another process may hide something. It does not if the process has
// ended, or if we are not the machine's root, whose volumes only our own processes can have.
// Security modules close init and kernel threads even to root, and those are no workloads.
bool LeavesGap(const Error& error, pid_t pid);

// Such as "sleep". Empty once it has exited.
std::string CommandOf(pid_t pid);

// The words of its command line. None once it has exited.
std::vector<std::string> ArgumentsOf(pid_t pid);

// How long it has run. Nothing once it has exited.
std::optional<Duration> AgeOf(pid_t pid);

// Sends it `signal`, and waits for its end.
Result<void> StopProcess(pid_t pid, int signal, const Call& call);

NamespaceId MountNamespaceOf(pid_t pid);

// Moves us to its mount namespace, with "/" as the working directory. Needs a single thread.
Result<void> EnterMountNamespaceOf(pid_t pid);

// Zero once it has exited.
pid_t ParentProcessOf(pid_t pid);
// Our parent, its parent and so on, and process 1.
std::vector<pid_t> Ancestors();

// Whether our mount namespace was made for this process, and so ends with it.
bool IsAloneInMountNamespace();

// Whether /proc can show every process of the machine.
bool IsInFirstPidNamespace();

// The process that listens on a socket, or 0 if it is outside our PID namespace. Nothing if nobody
// takes the connection.
std::optional<pid_t> ListenerOf(const AbsolutePath& socket_path);

}  // namespace csi_shim
