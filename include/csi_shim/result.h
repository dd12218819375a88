// How csi-shim reports failure: as a value, never as an exception.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>

#include "csi_shim/volume.h"

namespace csi_shim {

// What a caller should do about an error. The values are the command's exit codes.
enum class ErrorCode {
  kFailed = 1,   // The driver said no, or was caught out. Nothing of this attempt is left.
  kUsage = 2,    // Bad input. Nothing was changed.
  kRefused = 3,  // Going on could harm data.
  kRetry = 4,    // The driver is unreachable, or a call left its record uncertain.
};

// An error's hint as data, for a caller that words its own advice. What does not apply is empty.
struct Remedy {
  std::string operation;           // What to do, by its command's name: "stage", "umount".
  std::string option;              // What to give or leave out, by its key: "fsType", "force".
  std::optional<VolumeId> volume;  // Set when `operation` is for the volume that was asked about.
  std::string subject;             // The target that `operation` is for, if any.
};

struct Error {
  ErrorCode code = ErrorCode::kFailed;
  std::string message;                   // The action, the object and the cause. Holds no secret.
  std::string hint;                      // What a person can do next. May be empty.
  int os_error = 0;                      // The errno behind it, or 0.
  int grpc_status = 0;                   // The driver's gRPC status code behind it, or 0.
  std::shared_ptr<const Remedy> remedy;  // May be null.

  // The same error, with `action` ("staging ebs/vol-7") before its message.
  [[nodiscard]] Error While(std::string_view action) const {
    Error error = *this;
    error.message = std::string(action).append(": ").append(message);
    return error;
  }

  [[nodiscard]] Error WithHint(std::string new_hint) const {
    Error error = *this;
    error.hint = std::move(new_hint);
    error.remedy = nullptr;
    return error;
  }

  [[nodiscard]] Error WithHint(std::string new_hint, Remedy new_remedy) const {
    Error error = WithHint(std::move(new_hint));
    error.remedy = std::make_shared<const Remedy>(std::move(new_remedy));
    return error;
  }

  [[nodiscard]] Error As(ErrorCode new_code) const {
    Error error = *this;
    error.code = new_code;
    return error;
  }
};

// A value or an Error. Test it before reading: the wrong side throws std::bad_variant_access.
template <typename T>
class [[nodiscard]] Result {
 public:
  template <typename Value = T>
    requires std::is_convertible_v<Value, T>
  // NOLINTNEXTLINE(google-explicit-constructor,bugprone-forwarding-reference-overload)
  Result(Value&& value) : state_(std::in_place_index<0>, std::forward<Value>(value)) {}
  // NOLINTNEXTLINE(google-explicit-constructor)
  Result(Error error) : state_(std::in_place_index<1>, std::move(error)) {}

  explicit operator bool() const { return state_.index() == 0; }

  T& operator*() & { return std::get<0>(state_); }
  const T& operator*() const& { return std::get<0>(state_); }
  T operator*() && { return std::get<0>(std::move(state_)); }
  T* operator->() { return &std::get<0>(state_); }
  const T* operator->() const { return &std::get<0>(state_); }

  const Error& error() const { return std::get<1>(state_); }

 private:
  std::variant<T, Error> state_;
};

template <>
class [[nodiscard]] Result<void> {
 public:
  Result() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  Result(Error error) : error_(std::move(error)) {}

  explicit operator bool() const { return !error_; }
  void operator*() const {}
  const Error& error() const { return error_.value(); }

 private:
  std::optional<Error> error_;
};

}  // namespace csi_shim
