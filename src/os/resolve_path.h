#pragma once

#include <functional>
#include <string_view>

#include "base/path.h"

namespace csi_shim {

// `text` against the working directory, cleaned by its spelling alone.
Result<AbsolutePath> MakeAbsolute(std::string_view text);

// The one spelling of a path: absolute, with every symlink resolved. The end of it need not exist.
// Does not enter a filesystem that is mounted at the path itself.
// A symlink that `is_kept` accepts is not followed.
using LinkFilter = std::function<bool(const AbsolutePath&)>;
Result<AbsolutePath> ResolvePath(std::string_view text, const LinkFilter& is_kept = nullptr);

}  // namespace csi_shim
