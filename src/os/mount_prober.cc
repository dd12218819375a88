#include "os/mount_prober.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <list>
#include <span>

#include "os/forked_task.h"
#include "os/reachable.h"
#include "os/system_clock.h"

namespace csi_shim {
namespace {

// One mount point's place in memory that parent and children share. It starts as zeros.
struct ProbeSlot {
  std::atomic<pid_t> taken_by;
  ProbeAnswer answer;
  std::atomic<bool> answered;
};

class SharedSlots {
 public:
  explicit SharedSlots(std::size_t count)
      : count_(count),
        memory_(mmap(nullptr, count * sizeof(ProbeSlot), PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_ANONYMOUS, -1, 0)) {}
  SharedSlots(const SharedSlots&) = delete;
  SharedSlots& operator=(const SharedSlots&) = delete;
  ~SharedSlots() {
    if (*this) munmap(memory_, count_ * sizeof(ProbeSlot));
  }

  explicit operator bool() const { return memory_ != MAP_FAILED; }
  std::span<ProbeSlot> all() const { return {static_cast<ProbeSlot*>(memory_), count_}; }

 private:
  std::size_t count_;
  void* memory_;
};

std::uint64_t MountIdOf(const AbsolutePath& path) {
  if (!CheckReachable(path)) return std::hash<std::string>()(path.str());
  struct statx status = {};
  statx(AT_FDCWD, path.c_str(), AT_SYMLINK_NOFOLLOW | AT_STATX_DONT_SYNC, 0, &status);
  return status.stx_mnt_id;
}

// Not with statfs, which some healthy filesystems answer by adding up all that they hold.
ProbeAnswer EnterFilesystem(const char* path) {
  struct statx status = {};
  if (statx(AT_FDCWD, path, AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &status) == 0) {
    return {.device = S_ISBLK(status.stx_mode)
                          ? makedev(status.stx_rdev_major, status.stx_rdev_minor)
                          : makedev(status.stx_dev_major, status.stx_dev_minor),
            .is_deleted = status.stx_nlink == 0};
  }
  // Turning us away is an answer, and a path that is gone is for the mount table to judge.
  const bool is_answer = errno == EACCES || errno == EPERM || errno == ENOSYS || errno == ENOENT;
  return {.os_error = is_answer ? 0 : errno};
}

void ProbeFreeSlots(const std::vector<const char*>& paths, std::span<ProbeSlot> slots) {
  const pid_t self = getpid();
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (pid_t nobody = 0; !slots[i].taken_by.compare_exchange_strong(nobody, self)) continue;
    slots[i].answer = EnterFilesystem(paths[i]);
    slots[i].answered = true;
  }
}

// Returns when every slot is answered, or the last one that a child could take has had its time.
Result<std::list<Child>> RunProbes(const std::vector<const char*>& paths,
                                   std::span<ProbeSlot> slots, std::size_t most_children,
                                   const Call& call) {
  constexpr Duration kPatience{50};
  std::list<Child> workers;
  TimePoint give_up = DeadlineOf(call);
  for (std::ptrdiff_t last_free = -1;;) {
    if (std::ranges::all_of(slots, [](auto& slot) { return slot.answered.load(); })) return workers;
    if (call.stop.stop_requested()) return Retry("probing mounts: cancelled");
    const TimePoint now = std::chrono::steady_clock::now();
    const auto free = std::ranges::count_if(slots, [](auto& slot) { return slot.taken_by == 0; });
    if (free != last_free) give_up = DeadlineOf(call);
    const bool may_fork = free > 0 && workers.size() < most_children;
    if (!may_fork && now >= give_up) return workers;
    if (may_fork && (free == last_free || workers.empty())) {
      auto task = Fork([&](int) { ProbeFreeSlots(paths, slots); });
      if (!task && workers.empty())
        return task.error().While("probing mounts").As(ErrorCode::kRetry);
      if (task) workers.push_back(std::move(task->child));
      if (!task) most_children = workers.size();
    }
    last_free = free;
    std::vector<int> exits;
    for (Child& worker : workers) {
      if (!worker.Wait(now)) exits.push_back(worker.exit_fd());
    }
    // With no child left, only one that was killed can have left a slot unanswered.
    if (exits.empty() && !may_fork) return workers;
    if (!exits.empty()) WaitUntilReadable(exits, now + kPatience, call.stop);
  }
}

}  // namespace

std::size_t MountProber::CountStuck() {
  const MutexLock lock(mutex_);
  for (auto probe = stuck_.begin(); probe != stuck_.end();) {
    probe = probe->second.Wait(TimePoint()) ? stuck_.erase(probe) : std::next(probe);
  }
  return stuck_.size();
}

bool MountProber::HasStuckProbe(const AbsolutePath& mount_point) {
  const MutexLock lock(mutex_);
  return !stuck_.empty() && stuck_.contains(MountIdOf(mount_point));
}

Result<std::vector<std::size_t>> MountProber::ProbeWave(
    const std::vector<AbsolutePath>& mount_points, const std::vector<std::size_t>& wave,
    const Call& call, std::vector<ProbeAnswer>& health) {
  std::vector<const char*> paths;
  paths.reserve(wave.size());
  for (const std::size_t position : wave) paths.push_back(mount_points[position].c_str());
  const SharedSlots slots(paths.size());
  if (!slots) return OsError("mapping", "memory for a probe").As(ErrorCode::kRetry);
  const std::size_t room = kMostChildren - std::min(CountStuck(), kMostChildren - 1);
  std::list<Child> workers = CSI_TRY(RunProbes(paths, slots.all(), room, call));

  std::vector<std::size_t> left;
  const MutexLock lock(mutex_);
  for (std::size_t i = 0; i < paths.size(); ++i) {
    const ProbeSlot& slot = slots.all()[i];
    if (slot.answered) health[wave[i]] = slot.answer;
    if (slot.taken_by == 0) left.push_back(wave[i]);
    const auto worker = std::ranges::find(workers, slot.taken_by.load(), &Child::pid);
    if (slot.answered || worker == workers.end()) continue;
    health[wave[i]] = {.is_hung = true};
    // Where the kernel lets it die, it then no longer keeps the mount busy.
    worker->Signal(SIGKILL);
    stuck_.emplace(MountIdOf(mount_points[wave[i]]), std::move(*worker));
    workers.erase(worker);
  }
  return left;
}

Result<std::vector<ProbeAnswer>> MountProber::Probe(const std::vector<AbsolutePath>& mount_points,
                                                    const Call& call) {
  std::vector<ProbeAnswer> health(mount_points.size());
  std::vector<std::size_t> wave;
  CountStuck();
  for (std::size_t i = 0; i < mount_points.size(); ++i) {
    if (HasStuckProbe(mount_points[i])) {
      health[i] = {.is_hung = true};
    } else {
      wave.push_back(i);
    }
  }
  while (!wave.empty()) {
    const std::size_t before = wave.size();
    wave = CSI_TRY(ProbeWave(mount_points, wave, call, health));
    if (wave.empty() || wave.size() == before) break;
    // The children that were just killed make room if they can die.
    constexpr Duration kTimeToDie{50};
    SystemClock().Sleep(kTimeToDie, call.stop);
    if (CountStuck() >= kMostChildren) break;
  }
  return health;
}

}  // namespace csi_shim
