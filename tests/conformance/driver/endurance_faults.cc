// Faults that show under load, after a kill, or in what stays behind.
#include <fcntl.h>
#include <sys/mount.h>

#include <filesystem>
#include <fstream>

#include "conformance/driver/exchange.h"
#include "conformance/driver/faults.h"

namespace csi_shim::test {
namespace {

// A file that says "busy" for as long as the call runs, and so after a kill in it too.
Behaviour TripsOverItsLockFile(std::string_view locking, std::string_view tripping) {
  return [=](Exchange& call) {
    const std::filesystem::path lock = (call.directory / ("busy-" + call.id())).str();
    if (call.Is(tripping) && std::filesystem::remove(lock)) return Broken();
    if (!call.Is(locking)) return call.forward();
    std::ofstream(lock).flush();
    Status status = call.forward();
    std::filesystem::remove(lock);
    return status;
  };
}

// Only in the random history, which the two checks before it would otherwise keep from being first.
Status TripsOverAnothersLockFile(Exchange& call) {
  return call.IsAbout("crash-random") ? TripsOverItsLockFile(kAttach, kAttach)(call)
                                      : call.forward();
}

Status LeavesATemporaryFile(Exchange& call) {
  const std::filesystem::path temporary =
      (call.directory / fmt::format("temporary-{}", getpid())).str();
  std::ofstream(temporary).flush();
  Status status = call.forward();
  std::filesystem::remove(temporary);
  return status;
}

// The FUSE driver, but for how it meets a mount whose server has died.
Behaviour OverlooksADeadServer(std::string_view method, const Status& answer) {
  return [=](Exchange& call) {
    const bool is_dead =
        call.Is(method) && access(call.path().c_str(), F_OK) != 0 && errno == ENOTCONN;
    return is_dead ? answer : ServesThroughFuse(call);
  };
}

void LeaveAMountBehind(Exchange& call) {
  const std::string stray = (call.directory / ("stray-" + call.id())).str();
  std::filesystem::create_directories(stray);
  mount("stray", stray.c_str(), "tmpfs", 0, nullptr);
}

}  // namespace

std::vector<Quirk> FaultsOfEndurance() {
  constexpr auto kOwnProcess = Quirk::Needs::kOwnProcess;
  return {
      {"LockFileStopsTheRepeat", "crash.repeat", TripsOverItsLockFile(kUnstage, kUnstage),
       kOwnProcess},
      {"LockFileStopsTheReverse", "crash.reverse", TripsOverItsLockFile(kStage, kUnstage),
       kOwnProcess},
      {"LockFileStopsAWalk", "crash.random", TripsOverAnothersLockFile, kOwnProcess},
      {"CannotUnmountADeadServer", "helper.teardown", OverlooksADeadServer(kUnpublish, Broken()),
       kOwnProcess},
      {"TrustsADeadServer", "helper.repeat", OverlooksADeadServer(kPublish, Status::OK),
       kOwnProcess},
      {"LeavesAMountBehind", "leaks.node", After(kUnstage, LeaveAMountBehind)},
      {"LeavesAScratchMount", "crash.leaks",
       On(kStage,
          [](Exchange& call) {
            const bool mounts = call.IsAbout("crash-");
            if (mounts && call.memory.Add(call.id()) == 1) LeaveAMountBehind(call);
            Status status = call.forward();
            if (mounts) umount((call.directory / ("stray-" + call.id())).c_str());
            return status;
          }),
       kOwnProcess},
      {"LeavesATemporaryFile", "crash.files", On(kStage, LeavesATemporaryFile), kOwnProcess},
      {"LeaksADescriptor", "leaks.driver",
       After(kStage, [](Exchange&) { open("/dev/null", O_RDONLY | O_CLOEXEC); }), kOwnProcess},
  };
}

}  // namespace csi_shim::test
