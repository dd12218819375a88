#include "fakes/faulty_filesystem.h"

#include <sys/mman.h>

#include <csignal>

#include "support/sandbox.h"

namespace csi_shim::test {
namespace {

Words ServerWords(const AbsolutePath& mount_point, const UniqueFd& fault) {
  if (!Exists(mount_point)) MakeDirectory(mount_point);
  return {BuiltProgram("faulty-server"), fmt::format("/proc/{}/fd/{}", getpid(), fault.get()),
          mount_point.str()};
}

}  // namespace

FaultyFilesystem::FaultyFilesystem(const AbsolutePath& mount_point)
    : fault_(memfd_create("fault", MFD_CLOEXEC)), server_(ServerWords(mount_point, fault_)) {
  if (!Eventually([&] { return !server_.out().empty() || !server_.IsRunning(); }) ||
      !server_.IsRunning()) {
    throw std::runtime_error("the FUSE server did not start: " + server_.err());
  }
}

void FaultyFilesystem::Hang() const { FailWith(-1); }

void FaultyFilesystem::HangOnStatfsAlone() const { FailWith(-2); }

void FaultyFilesystem::FailWith(int os_error) const {
  if (pwrite(fault_.get(), &os_error, sizeof os_error, 0) != sizeof os_error) {
    throw std::runtime_error("cannot reach the FUSE server");
  }
}

void FaultyFilesystem::Recover() const { FailWith(0); }

void FaultyFilesystem::Die() { server_.Stop(SIGKILL); }

}  // namespace csi_shim::test
