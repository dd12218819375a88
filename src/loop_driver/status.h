// The spec's error codes, carried in an Error. Three follow from its own code: kUsage is
// INVALID_ARGUMENT, kRefused is FAILED_PRECONDITION and kRetry is ABORTED.
#pragma once

#include <grpcpp/support/status_code_enum.h>

#include "base/error.h"

namespace csi_shim::loop {

template <typename... Args>
Error Answer(grpc::StatusCode code, fmt::format_string<Args...> format, Args&&... args) {
  return {.message = fmt::vformat(format, fmt::make_format_args(args...)), .grpc_status = code};
}

inline grpc::StatusCode StatusCodeOf(const Error& error) {
  if (error.grpc_status != 0) return static_cast<grpc::StatusCode>(error.grpc_status);
  if (error.os_error == ENOSPC || error.os_error == EDQUOT) return grpc::RESOURCE_EXHAUSTED;
  if (error.os_error == EFBIG) return grpc::OUT_OF_RANGE;
  switch (error.code) {
    case ErrorCode::kUsage:
      return grpc::INVALID_ARGUMENT;
    case ErrorCode::kRefused:
      return grpc::FAILED_PRECONDITION;
    case ErrorCode::kRetry:
      return grpc::ABORTED;
    case ErrorCode::kFailed:
      break;
  }
  return grpc::INTERNAL;
}

}  // namespace csi_shim::loop
