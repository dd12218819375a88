#pragma once

#include <fmt/format.h>

#include <compare>
#include <string>
#include <string_view>

#include "base/error.h"

namespace csi_shim {

// An absolute path with no ".", "..", doubled or trailing slash. It never looks at the disk.
class AbsolutePath {
 public:
  AbsolutePath() = default;  // "/"

  // Cleans `text` by its spelling alone. For what a user typed, see os/resolve_path.h.
  static Result<AbsolutePath> Parse(std::string_view text);

  const std::string& str() const { return text_; }
  const char* c_str() const { return text_.c_str(); }

  bool IsRoot() const { return text_.size() == 1; }
  AbsolutePath Parent() const;    // The root is its own parent.
  std::string_view Name() const;  // Empty for the root.

  bool IsAtOrUnder(const AbsolutePath& ancestor) const;
  // What follows `ancestor`, with no leading slash. Needs IsAtOrUnder(ancestor).
  std::string_view RelativeTo(const AbsolutePath& ancestor) const;

  // `relative` must be clean already: constants, hashes, validated names and directory entries.
  AbsolutePath operator/(std::string_view relative) const;

  friend std::strong_ordering operator<=>(const AbsolutePath&, const AbsolutePath&) = default;

 private:
  explicit AbsolutePath(std::string text) : text_(std::move(text)) {}

  std::string text_ = "/";
};

}  // namespace csi_shim

template <>
struct fmt::formatter<csi_shim::AbsolutePath> : fmt::formatter<fmt::string_view> {
  auto format(const csi_shim::AbsolutePath& path, fmt::format_context& context) const {
    return fmt::formatter<fmt::string_view>::format(path.str(), context);
  }
};
