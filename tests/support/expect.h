// Assertions on Results, and waiting for a condition.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <ostream>
#include <stdexcept>

#include "base/error.h"
#include "base/path.h"
#include "base/time.h"

namespace csi_shim {

inline void PrintTo(const AbsolutePath& path, std::ostream* out) { *out << path.str(); }

template <typename T>
void PrintTo(const Result<T>& result, std::ostream* out) {
  *out << (result ? "success"
                  : fmt::format("{}: {}", NameOf(result.error().code), Describe(result.error())));
}

}  // namespace csi_shim

namespace csi_shim::test {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

// The value of a Result. An error ends the test, with its message.
template <typename T>
T Must(Result<T> result) {
  if (!result) throw std::runtime_error(Describe(result.error()));
  return *std::move(result);
}

MATCHER(Succeeds, "") { return static_cast<bool>(arg); }

// NOLINTNEXTLINE(performance-unnecessary-value-param)
MATCHER_P2(FailsWith, code, text, "") {
  return !arg && arg.error().code == code && Describe(arg.error()).find(text) != std::string::npos;
}

// Whether `condition` came true in time. The limit only bounds a test that is failing.
[[nodiscard]] bool Eventually(const std::function<bool()>& condition,
                              Duration limit = std::chrono::seconds(60));

// Loop devices and FUSE need the machine's own root, not a user namespace's.
bool IsRealRoot();

// Whether a test that cannot run here must fail instead of being skipped, as in CI.
bool SkipsAreForbidden();

}  // namespace csi_shim::test

#define SKIP_UNLESS(condition, reason)                                                 \
  do {                                                                                 \
    if (condition) break;                                                              \
    ASSERT_FALSE(::csi_shim::test::SkipsAreForbidden()) << "cannot run: " << (reason); \
    GTEST_SKIP() << (reason);                                                          \
  } while (false)

#define SKIP_WITHOUT_ROOT() \
  SKIP_UNLESS(::csi_shim::test::IsRealRoot(), "it needs root: run sudo ./dev test")
