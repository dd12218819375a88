#include "os/directory_watcher.h"

#include <sys/inotify.h>
#include <sys/stat.h>

#include <array>

#include "base/log.h"
#include "os/child.h"
#include "os/directory_tree.h"

namespace csi_shim {
namespace {

constexpr std::uint32_t kNameEvents = IN_CREATE | IN_DELETE | IN_MOVE;
constexpr std::uint32_t kTreeEvents =
    kNameEvents | IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB | IN_MOVE_SELF | IN_EXCL_UNLINK;
constexpr Duration kPeriodWithoutEvents = std::chrono::seconds(1);

}  // namespace

DirectoryWatcher::DirectoryWatcher(AbsolutePath directory, Duration resync_period,
                                   Listener listener)
    : directory_(std::make_shared<const AbsolutePath>(std::move(directory))),
      resync_period_(resync_period),
      listener_(std::move(listener)),
      destinations_{directory_},
      thread_(std::bind_front(&DirectoryWatcher::Run, this)) {}

std::shared_ptr<const AbsolutePath> DirectoryWatcher::AlsoWatch(const AbsolutePath& path) {
  auto destination = std::make_shared<const AbsolutePath>(path);
  const MutexLock lock(mutex_);
  destinations_.push_back(destination);
  WatchWayTo(path);
  return destination;
}

void DirectoryWatcher::Run(std::stop_token stop) {
  TimePoint next_rescan = std::chrono::steady_clock::now();
  std::string last_problem;
  while (!stop.stop_requested()) {
    MutexLock lock(mutex_);
    DirectoryChanges changes = ReadChanges();
    const TimePoint now = std::chrono::steady_clock::now();
    changes.rescan |= now >= next_rescan;
    if (changes.rescan) {
      Rewatch();
      next_rescan = DeadlineOf({.timeout = resync_period_}, now);
    }
    const int exhausted = exhausted_;
    lock.unlock();

    if (changes.rescan || !changes.paths.empty()) {
      Result<void> handled = listener_(changes);
      if (handled && exhausted != 0) {
        handled = Failed("inotify cannot watch all of {}", *directory_)
                      .WithHint(fmt::format("raise fs.inotify.max_user_{}",
                                            exhausted == EMFILE ? "instances" : "watches"));
      }
      const std::string problem = handled ? "" : Describe(handled.error());
      if (std::exchange(last_problem, problem) != problem && !handled) {
        Log(LogLevel::kWarning, "{}; looking again every second", problem);
      }
    }
    if (exhausted != 0 || !last_problem.empty()) {
      next_rescan = std::min(next_rescan, now + kPeriodWithoutEvents);
    }
    WaitUntilReadable({inotify_.get()}, next_rescan, stop);
  }
}

DirectoryChanges DirectoryWatcher::ReadChanges() {
  DirectoryChanges changes;
  bool needs_rewatch = false;
  alignas(inotify_event) std::array<char, 65536> buffer;
  const ssize_t length = inotify_ ? read(inotify_.get(), buffer.data(), buffer.size()) : 0;
  for (ssize_t offset = 0; offset < length;) {
    const auto* event = reinterpret_cast<const inotify_event*>(&buffer.at(offset));
    offset += static_cast<ssize_t>(sizeof *event + event->len);
    if ((event->mask & IN_Q_OVERFLOW) != 0) changes.rescan = true;
    const auto watch = watches_.find(event->wd);
    if (watch == watches_.end()) continue;
    for (const AbsolutePath& parent : watch->second) {
      needs_rewatch |=
          Interpret(parent / (event->len > 0 ? event->name : ""), event->mask, changes);
    }
  }
  if (needs_rewatch) Rewatch();
  return changes;
}

bool DirectoryWatcher::Interpret(const AbsolutePath& path, std::uint32_t mask,
                                 DirectoryChanges& changes) {
  const bool moves_things = (mask & (kNameEvents | IN_MOVE_SELF | IN_IGNORED)) != 0;
  bool needs_rewatch = false;
  for (const auto& weak : destinations_) {
    const auto destination = weak.lock();
    if (moves_things && destination && destination->IsAtOrUnder(path)) {
      changes.paths.insert(*destination);
      needs_rewatch = true;
    }
  }
  if (path.IsAtOrUnder(*directory_) && !path.Name().starts_with('.')) {
    changes.paths.insert(path);
    needs_rewatch |= moves_things && (mask & (IN_ISDIR | IN_IGNORED)) != 0;
  }
  return needs_rewatch;
}

void DirectoryWatcher::Rewatch() {
  if (!inotify_) inotify_.Reset(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
  exhausted_ = inotify_ ? 0 : errno;
  if (!inotify_) return;

  const Watches before = std::exchange(watches_, {});
  std::erase_if(destinations_, [](const auto& weak) { return weak.expired(); });
  for (const auto& weak : destinations_) {
    if (const auto destination = weak.lock()) WatchWayTo(*destination);
  }
  Watch(*directory_, kTreeEvents);
  // The listener meets the same error when it looks, and reports it.
  (void)WalkTree(*directory_,
                 [&](const AbsolutePath& path, const TreeEntry& entry) CSI_REQUIRES(mutex_) {
                   if (entry.type == S_IFDIR && !entry.is_mount)
                     Watch(path, kTreeEvents | IN_DONT_FOLLOW);
                 });
  for (const auto& [number, paths] : before) {
    if (!watches_.contains(number)) inotify_rm_watch(inotify_.get(), number);
  }
}

// A directory's own watch would not do: it may not exist yet, and the kernel does not report its
// deletion while a socket that was bound in it is open.
void DirectoryWatcher::WatchWayTo(const AbsolutePath& path) {
  if (path.IsRoot() || !inotify_) return;
  WatchWayTo(path.Parent());
  Watch(path.Parent(), kNameEvents);
}

void DirectoryWatcher::Watch(const AbsolutePath& directory, std::uint32_t mask) {
  const int number =
      inotify_add_watch(inotify_.get(), directory.c_str(), mask | IN_ONLYDIR | IN_MASK_ADD);
  if (number >= 0) {
    watches_[number].insert(directory);
  } else if (errno == ENOSPC || errno == ENOMEM) {
    exhausted_ = errno;
  }
}

}  // namespace csi_shim
