#include "base/log.h"

#include <poll.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <memory>
#include <mutex>
#include <utility>

#include "base/text.h"

namespace csi_shim {
namespace {

// Standard error for a daemon, whose mounts must not wait for a reader that has stopped. It waits
// once, briefly, and then drops lines until there is room again.
class ImpatientSink final : public spdlog::sinks::base_sink<std::mutex> {
  void sink_it_(const spdlog::details::log_msg& message) override {
    if (dropped_ > 0) {
      const std::string notice =
          fmt::format("{} lines were dropped, since nobody read the log", dropped_);
      if (Write({message.logger_name, spdlog::level::warn, notice})) dropped_ = 0;
    }
    if (dropped_ > 0 || !Write(message)) ++dropped_;
  }
  void flush_() override {}

  bool Write(const spdlog::details::log_msg& message) {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    for (std::string_view rest(line.data(), line.size()); !rest.empty();) {
      pollfd room = {.fd = STDERR_FILENO, .events = POLLOUT};
      if (poll(&room, 1, dropped_ > 0 ? 0 : 500) <= 0) return false;
      const ssize_t written =
          write(STDERR_FILENO, rest.data(), std::min<std::size_t>(rest.size(), PIPE_BUF));
      if (written <= 0) return false;
      rest.remove_prefix(written);
    }
    return true;
  }

  std::size_t dropped_ = 0;
};

// A logger of our own, so that a program that embeds us keeps spdlog's default one to itself.
struct LogSettings {
  spdlog::logger logger{"csi-shim", std::make_shared<spdlog::sinks::stderr_sink_mt>()};
  LogLevel least = LogLevel::kOff;
  LogFormat format = LogFormat::kBrief;
};

LogSettings& Settings() {
  // Never destroyed: an abandoned thread may still log while the process exits.
  static auto* const settings = new LogSettings;
  return *settings;
}

thread_local const LogSink* redirected_to = nullptr;

const char* PatternOf(LogFormat format) {
  switch (format) {
    case LogFormat::kText:
      return "%Y-%m-%dT%H:%M:%S.%eZ %l: %v";
    case LogFormat::kJson:
      return R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":"%v"})";
    case LogFormat::kBrief:
      break;
  }
  return "csi-shim: %l: %v";
}

}  // namespace

void ConfigureLogging(LogLevel least, LogFormat format) {
  LogSettings& settings = Settings();
  settings.least = least;
  settings.format = format;
  if (format != LogFormat::kBrief) settings.logger.sinks() = {std::make_shared<ImpatientSink>()};
  settings.logger.set_level(spdlog::level::debug);
  settings.logger.set_pattern(PatternOf(format), spdlog::pattern_time_type::utc);
}

LogRedirection::LogRedirection(const LogSink& sink)
    : outer_(std::exchange(redirected_to, sink ? &sink : nullptr)) {}

LogRedirection::~LogRedirection() { redirected_to = outer_; }

bool IsLogged(LogLevel level) { return redirected_to != nullptr || level >= Settings().least; }

void WriteLog(LogLevel level, std::string_view message) {
  if (redirected_to != nullptr) return (*redirected_to)(level, Printable(message));
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                                  spdlog::level::err, spdlog::level::off};
  LogSettings& settings = Settings();
  settings.logger.log(
      kLevels.at(static_cast<std::size_t>(level)),
      settings.format == LogFormat::kJson ? JsonEscaped(message) : Printable(message));
}

}  // namespace csi_shim
