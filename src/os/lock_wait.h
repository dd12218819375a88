#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "model/clock.h"
#include "model/disk.h"

namespace csi_shim {

// The byte of a lock file that stands for `name`.
std::int64_t LockOffsetOf(std::string_view name);

// Whether someone holds that byte now. It takes no lock, and creates nothing.
bool IsByteLocked(const AbsolutePath& file, std::int64_t offset);

// Repeats `try_lock` until it gives a lock, or `call` ends with kRetry. The kernel's own blocking
// wait has no deadline and cannot be cancelled.
Result<std::unique_ptr<FileLock>> WaitForLock(
    const std::function<Result<std::unique_ptr<FileLock>>()>& try_lock, Clock& clock,
    const Call& call);

}  // namespace csi_shim
