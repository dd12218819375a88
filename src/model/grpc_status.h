// What a driver's gRPC status code tells its caller.
#pragma once

#include <algorithm>
#include <array>

namespace csi_shim {

inline constexpr int kAlreadyExists = 6;
inline constexpr int kPermissionDenied = 7;
inline constexpr int kFailedPrecondition = 9;
inline constexpr int kAborted = 10;
inline constexpr int kUnimplemented = 12;
inline constexpr int kUnauthenticated = 16;

// It is about the request itself: INVALID_ARGUMENT, NOT_FOUND, OUT_OF_RANGE and those two.
inline bool IsAboutRequest(int status) {
  return std::ranges::count(std::array{3, 5, 11, kUnimplemented, kUnauthenticated}, status) > 0;
}

// The driver has done nothing.
inline bool IsTurnedDown(int status) {
  return IsAboutRequest(status) || status == kAlreadyExists || status == kPermissionDenied ||
         status == kFailedPrecondition;
}

// Waiting will not change the answer: it is turned down, or UNKNOWN, INTERNAL or DATA_LOSS.
inline bool IsFinalAnswer(int status) {
  return IsTurnedDown(status) || std::ranges::count(std::array{2, 13, 15}, status) > 0;
}

}  // namespace csi_shim
