#include "cli/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>

#include "base/log.h"
#include "base/text.h"
#include "base/units.h"
#include "os/system_clock.h"

namespace csi_shim::cli {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

// A count in brackets can change while the wait stays the same.
std::string_view WithoutCount(std::string_view what) { return what.substr(0, what.find(" (")); }

// A line that wrapped could not be erased.
std::size_t TerminalWidth() {
  winsize size = {};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col : 200;
}

}  // namespace

void Progress::WaitingFor(std::string_view what) {
  const MutexLock lock(mutex_);
  if (WithoutCount(what) != WithoutCount(what_)) since_ = SystemClock().Now();
  what_ = what;
  if (!shower_.joinable()) shower_ = std::jthread([this](std::stop_token stop) { Show(stop); });
}

void Progress::Clear() {
  const MutexLock lock(mutex_);
  what_.clear();
  if (std::exchange(is_on_screen_, false)) std::fputs(kEraseLine, stderr);
}

void Progress::Show(std::stop_token stop) {
  const bool is_terminal = isatty(STDERR_FILENO) != 0;
  const Duration period = is_terminal ? Duration(200) : std::chrono::seconds(5);
  while (true) {
    SystemClock().Sleep(period, stop);
    if (stop.stop_requested()) return;
    const MutexLock lock(mutex_);
    const auto waited = std::chrono::floor<std::chrono::seconds>(SystemClock().Now() - since_);
    if (what_.empty() || waited.count() == 0 || !IsLogged(LogLevel::kInfo)) continue;
    const std::string line = fmt::format("{} waiting for {}", FormatDuration(waited), what_);
    if (is_terminal) {
      std::fputs((kEraseLine + Printable(line.substr(0, TerminalWidth() - 1))).c_str(), stderr);
      is_on_screen_ = true;
    } else {
      WriteLog(LogLevel::kInfo, line);
    }
  }
}

}  // namespace csi_shim::cli
