// Making and passing on the Errors of csi_shim/result.h.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <string_view>
#include <utility>

#include "csi_shim/result.h"

// Yields the value of a Result, or returns its error from the enclosing function. Do not use it
// inside a braced initialiser: g++ then leaks the members that were already built.
#define CSI_TRY(...) CSI_TRY_NAMED(CSI_JOIN(tried, __COUNTER__), __VA_ARGS__)
#define CSI_JOIN(a, b) CSI_JOIN_EXPANDED(a, b)
#define CSI_JOIN_EXPANDED(a, b) a##b
// NOLINTBEGIN(bugprone-macro-parentheses)
#define CSI_TRY_NAMED(result, ...)      \
  __extension__({                       \
    auto result = (__VA_ARGS__);        \
    if (!result) return result.error(); \
    *std::move(result);                 \
  })
// NOLINTEND(bugprone-macro-parentheses)

namespace csi_shim {

template <typename... Args>
Error Failed(fmt::format_string<Args...> format, Args&&... args) {
  return {ErrorCode::kFailed, fmt::vformat(format, fmt::make_format_args(args...))};
}

template <typename... Args>
Error Usage(fmt::format_string<Args...> format, Args&&... args) {
  return {ErrorCode::kUsage, fmt::vformat(format, fmt::make_format_args(args...))};
}

template <typename... Args>
Error Refused(fmt::format_string<Args...> format, Args&&... args) {
  return {ErrorCode::kRefused, fmt::vformat(format, fmt::make_format_args(args...))};
}

template <typename... Args>
Error Retry(fmt::format_string<Args...> format, Args&&... args) {
  return {ErrorCode::kRetry, fmt::vformat(format, fmt::make_format_args(args...))};
}

// A failed system call, as "<action> <object>: <reason>".
Error OsError(std::string_view action, std::string_view object, int number = errno);

// "failed", "usage", "refused" or "retry".
std::string_view NameOf(ErrorCode code);

// The message and the hint on one line.
std::string Describe(const Error& error);

}  // namespace csi_shim
