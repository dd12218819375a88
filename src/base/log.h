// Logging, always to stderr, and off until ConfigureLogging. Each message is one printable line.
#pragma once

#include <fmt/core.h>

#include <string_view>

namespace csi_shim {

enum class LogLevel { kDebug, kInfo, kWarning, kError, kOff };

enum class LogFormat {
  kBrief,  // For a command: no time.
  kText,
  kJson,
};

// Call it before starting threads.
void ConfigureLogging(LogLevel least, LogFormat format);

bool IsLogged(LogLevel level);
void WriteLog(LogLevel level, std::string_view message);

template <typename... Args>
void Log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  if (IsLogged(level)) WriteLog(level, fmt::vformat(format, fmt::make_format_args(args...)));
}

}  // namespace csi_shim
