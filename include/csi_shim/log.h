#pragma once

#include <functional>
#include <string_view>

namespace csi_shim {

enum class LogLevel { kDebug, kInfo, kWarning, kError, kOff };

// Gets one printable line at a time, which holds no secret. It must not throw.
using LogSink = std::function<void(LogLevel level, std::string_view line)>;

}  // namespace csi_shim
