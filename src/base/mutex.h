// A mutex that clang's -Wthread-safety can follow, which libstdc++'s is not.
#pragma once

#include <mutex>

#ifdef __clang__
#define CSI_LOCK_ANNOTATION(annotation) __attribute__((annotation))
#else
#define CSI_LOCK_ANNOTATION(annotation)
#endif

#define CSI_GUARDED_BY(mutex) CSI_LOCK_ANNOTATION(guarded_by(mutex))
#define CSI_REQUIRES(mutex) CSI_LOCK_ANNOTATION(requires_capability(mutex))

namespace csi_shim {

class CSI_LOCK_ANNOTATION(capability("mutex")) Mutex {
 public:
  void lock() CSI_LOCK_ANNOTATION(acquire_capability()) { mutex_.lock(); }
  void unlock() CSI_LOCK_ANNOTATION(release_capability()) { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

// Holds a Mutex for a scope, or part of one. A std::condition_variable_any can wait on it.
class CSI_LOCK_ANNOTATION(scoped_lockable) MutexLock {
 public:
  explicit MutexLock(Mutex& mutex) CSI_LOCK_ANNOTATION(acquire_capability(mutex)) : lock_(mutex) {}
  ~MutexLock() CSI_LOCK_ANNOTATION(release_capability()) = default;

  void lock() CSI_LOCK_ANNOTATION(acquire_capability()) { lock_.lock(); }
  void unlock() CSI_LOCK_ANNOTATION(release_capability()) { lock_.unlock(); }

 private:
  std::unique_lock<Mutex> lock_;
};

}  // namespace csi_shim
