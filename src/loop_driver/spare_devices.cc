#include "loop_driver/spare_devices.h"

#include <fcntl.h>
#include <linux/loop.h>
#include <sys/ioctl.h>

#include <condition_variable>
#include <thread>

#include "base/mutex.h"
#include "base/text.h"
#include "base/unique_fd.h"
#include "os/system_disk.h"

namespace csi_shim::loop {
namespace {

// Also those that a killed process has left. The kernel refuses for one that is in use.
void RemoveUnusedDevices() {
  const UniqueFd control(open("/dev/loop-control", O_RDWR | O_CLOEXEC));
  const auto names = SystemDisk().List(AbsolutePath() / "sys/block");
  for (const std::string& name : names ? *names : std::vector<std::string>()) {
    const int index = name.starts_with("loop") ? ParseInteger<int>(name.substr(4)).value_or(0) : 0;
    if (index >= kFirstReservedIndex) ioctl(control.get(), LOOP_CTL_REMOVE, index);
  }
}

class Remover {
 public:
  void Wake() {
    const MutexLock lock(mutex_);
    is_due_ = true;
    changed_.notify_one();
  }

 private:
  void Run(std::stop_token stop) {
    MutexLock lock(mutex_);
    while (changed_.wait(lock, stop, [&]() CSI_REQUIRES(mutex_) { return is_due_; })) {
      changed_.wait_for(lock, stop, std::chrono::seconds(1), [] { return false; });
      is_due_ = false;
      lock.unlock();
      RemoveUnusedDevices();
      lock.lock();
    }
  }

  Mutex mutex_;
  std::condition_variable_any changed_;
  bool is_due_ CSI_GUARDED_BY(mutex_) = false;
  std::jthread thread_{[this](std::stop_token stop) { Run(std::move(stop)); }};
};

}  // namespace

void RemoveSpareDevicesSoon() {
  static Remover remover;
  remover.Wake();
}

}  // namespace csi_shim::loop
