// What several fuzz targets ask of their parsers.
#pragma once

#include <initializer_list>
#include <stdexcept>
#include <string_view>

#include "base/error.h"

namespace csi_shim::test {

// Stands for every secret in the corpus.
inline constexpr std::string_view kSecret = "hunter2";

class BrokenProperty : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

// Each of these throws BrokenProperty.
void Require(bool holds, std::string_view property);

// It says something, and is safe to print on a terminal.
void RequireClear(const Error& error);

// It is clear, and does not show kSecret wherever the input has that.
void RequireDiscreet(const Error& error);

// It is clear, and does not show kSecret if the YAML or JSON in `input` has that only in the values
// of `secret_keys`.
void RequireDiscreet(const Error& error, std::string_view input,
                     std::initializer_list<std::string_view> secret_keys);

template <typename T>
bool Gives(const Result<T>& result, const T& expected) {
  return result && *result == expected;
}

}  // namespace csi_shim::test
