#include "os/orphan_guard.h"

#include <sys/mman.h>
#include <sys/prctl.h>

#include <csignal>

#include "os/forked_task.h"

namespace csi_shim {

Result<OrphanGuard> OrphanGuard::Start() {
  using SharedPid = std::atomic<pid_t>;
  void* memory =
      mmap(nullptr, sizeof(SharedPid), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return OsError("mapping", "memory for a helper process");
  std::shared_ptr<SharedPid> group(new (memory) SharedPid(0),
                                   [](SharedPid* shared) { munmap(shared, sizeof *shared); });

  ForkedTask helper = CSI_TRY(Fork([&](int ready_fd) {
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_BLOCK, &signals, nullptr);
    prctl(PR_SET_PDEATHSIG, SIGUSR1);
    close(ready_fd);
    // Another signal is someone else's, such as a service manager's SIGTERM to all our processes.
    while (sigwaitinfo(&signals, nullptr) != SIGUSR1) {
    }
    if (*group > 0) kill(-*group, SIGKILL);
  }));
  WaitUntilReadable({helper.reports.get()}, TimePoint::max(), {});
  return OrphanGuard(std::move(group), std::move(helper.child));
}

OrphanGuard::~OrphanGuard() {
  if (!group_) return;
  *group_ = 0;
  helper_.Signal(SIGKILL);
  helper_.Wait(TimePoint::max());
}

}  // namespace csi_shim
