// What web pages and word processors leave in text that is pasted from them.
#pragma once

#include <string_view>

#include "base/error.h"

namespace csi_shim {

inline constexpr std::string_view kNoBreakSpace = "\u00a0";

// Refuses a key or value with no quotes that is unlikely to be what its writer meant.
inline Result<void> CheckUnquoted(std::string_view text) {
  if (text.starts_with(kNoBreakSpace) || text.ends_with(kNoBreakSpace) ||
      text.find("\u00a0#") != std::string_view::npos) {
    return Usage("a key or value with a no-break space at an end, or before #, must be in quotes");
  }
  for (const std::string_view quote : {"\u201c", "\u201d", "\u2018", "\u2019"}) {
    if (text.starts_with(quote)) return Usage("it has curly quotes, in place of straight ones");
  }
  return {};
}

}  // namespace csi_shim
