#include "os/lock_wait.h"

#include <fcntl.h>

#include "base/encoding.h"
#include "base/unique_fd.h"
#include "base/units.h"

namespace csi_shim {

std::int64_t LockOffsetOf(std::string_view name) {
  constexpr std::size_t kHexDigits = 15;  // 60 bits, which fit an off_t.
  return std::stoll(Sha256Hex(name).substr(0, kHexDigits), nullptr, 16);
}

bool IsByteLocked(const AbsolutePath& file, std::int64_t offset) {
  const UniqueFd fd(open(file.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = offset, .l_len = 1};
  return fd && fcntl(fd.get(), F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

Result<std::unique_ptr<FileLock>> WaitForLock(
    const std::function<Result<std::unique_ptr<FileLock>>()>& try_lock, Clock& clock,
    const Call& call) {
  constexpr Duration kFirstPause{1};
  constexpr Duration kLongestPause{20};
  const TimePoint deadline = DeadlineOf(call, clock.Now());
  for (Duration pause = kFirstPause;; pause = std::min(pause * 2, kLongestPause)) {
    if (auto lock = CSI_TRY(try_lock())) return lock;
    if (call.stop.stop_requested()) return Retry("cancelled while another operation held it");
    if (clock.Now() >= deadline) {
      return Retry("another operation still holds its lock").WithHint("try again when that ends");
    }
    if (pause == kFirstPause) ReportProgress(call, "another operation on this volume");
    clock.Sleep(pause, call.stop);
  }
}

}  // namespace csi_shim
