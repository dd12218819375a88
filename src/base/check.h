// Assertions of our own invariants. They stay on in every build: going on after one has failed
// could cost data. A bad record or a bad reply is an Error, never a failed check.
#pragma once

#include <cerrno>
#include <cstdio>
#include <cstdlib>

#define CSI_CHECK(condition) \
  ((condition) ? void() : ::csi_shim::FailCheck(__FILE__, __LINE__, #condition))

namespace csi_shim {

[[noreturn]] inline void FailCheck(const char* file, int line, const char* condition) {
  std::fprintf(stderr, "csi-shim: bug: %s:%d: %s does not hold\n", file, line, condition);
  errno = 0;  // Or the command could take this for a shortage.
  std::abort();
}

}  // namespace csi_shim
