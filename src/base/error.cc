#include "base/error.h"

#include <system_error>

namespace csi_shim {

Error OsError(std::string_view action, std::string_view object, int number) {
  Error error = Failed("{} {}: {}", action, object, std::generic_category().message(number));
  error.os_error = number;
  if (number == EACCES || number == EPERM) error.hint = "run it as root";
  return error;
}

std::string_view NameOf(ErrorCode code) {
  switch (code) {
    case ErrorCode::kUsage:
      return "usage";
    case ErrorCode::kRefused:
      return "refused";
    case ErrorCode::kRetry:
      return "retry";
    case ErrorCode::kFailed:
      break;
  }
  return "failed";
}

std::string Describe(const Error& error) {
  return error.hint.empty() ? error.message : fmt::format("{}; {}", error.message, error.hint);
}

}  // namespace csi_shim
