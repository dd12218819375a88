// Logging to stderr, which is off until ConfigureLogging. Each message is one printable line.
#pragma once

#include <fmt/core.h>

#include <string_view>

#include "csi_shim/log.h"

namespace csi_shim {

enum class LogFormat {
  kBrief,  // For a command: no time.
  kText,
  kJson,
};

// Call it before starting threads.
void ConfigureLogging(LogLevel least, LogFormat format);

// While it lives, all that this thread logs goes to `sink` alone, unless that is empty.
class LogRedirection {
 public:
  explicit LogRedirection(const LogSink& sink);
  LogRedirection(const LogRedirection&) = delete;
  LogRedirection& operator=(const LogRedirection&) = delete;
  ~LogRedirection();

 private:
  const LogSink* outer_;
};

bool IsLogged(LogLevel level);
void WriteLog(LogLevel level, std::string_view message);

template <typename... Args>
void Log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  if (IsLogged(level)) WriteLog(level, fmt::vformat(format, fmt::make_format_args(args...)));
}

}  // namespace csi_shim
