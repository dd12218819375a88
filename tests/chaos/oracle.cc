#include "chaos/oracle.h"

#include <fcntl.h>

#include <algorithm>

#include "base/text.h"
#include "support/command.h"

namespace csi_shim::test {
namespace {

constexpr std::size_t kLineSize = 64;
constexpr std::string_view kLog = "log";

}  // namespace

Oracle::Oracle() : writer_(std::bind_front(&Oracle::WriteUntil, this)) {}

void Oracle::Admit(const AbsolutePath& path, const ChaosVolume& volume) {
  const std::lock_guard lock(mutex_);
  if (!ShowsAnother(path, volume)) admitted_[path] = &volume;
}

void Oracle::Dismiss(const AbsolutePath& path) {
  const std::lock_guard lock(mutex_);
  admitted_.erase(path);
}

bool Oracle::IsAdmitted(const AbsolutePath& path) const {
  const std::lock_guard lock(mutex_);
  return admitted_.contains(path);
}

bool Oracle::ShowsAnother(const AbsolutePath& path, const ChaosVolume& volume) {
  const std::string label = LabelAt(path);
  if (label.empty() || label == volume.handle) return false;
  violations_.insert(fmt::format("{} should show {}, and shows {}", path, volume.handle, label));
  return true;
}

void Oracle::WriteUntil(const std::stop_token& stop) {
  for (std::size_t turn = 0; !stop.stop_requested(); ++turn) {
    std::this_thread::sleep_for(std::chrono::microseconds(300));
    const std::lock_guard lock(mutex_);
    if (admitted_.empty()) continue;
    const auto& [path, volume] =
        *std::next(admitted_.begin(), static_cast<int>(turn % admitted_.size()));
    Write(path, *volume);
  }
}

void Oracle::Write(const AbsolutePath& path, const ChaosVolume& volume) {
  std::set<std::string>& lines = acknowledged_[volume.handle];
  const std::string line =
      fmt::format("{:<{}}", fmt::format("{} {}", volume.handle, lines.size()), kLineSize - 1);
  const AbsolutePath file = volume.storage.is_raw ? path : path / kLog;
  const UniqueFd fd(
      open(file.c_str(), O_RDWR | O_CLOEXEC | (volume.storage.is_raw ? 0 : O_CREAT), 0644));
  // A wrong device may be no test's at all, so that write is reported and not made.
  if (!fd || (volume.storage.is_raw &&
              ShowsAnother(AbsolutePath() / fmt::format("proc/self/fd/{}", fd.get()), volume)))
    return;
  const auto offset = static_cast<off_t>(DiskDriver::kLabelSize + lines.size() * kLineSize);
  if (pwrite(fd.get(), (line + "\n").data(), kLineSize, offset) == kLineSize &&
      fdatasync(fd.get()) == 0) {
    lines.insert(line);
  }
}

void Oracle::JudgeDetach(const ChaosVolume& volume) {
  const std::lock_guard lock(mutex_);
  const auto report = [&](std::string_view who) {
    violations_.insert(fmt::format("{} is detached while {} can reach it", volume.handle, who));
  };
  for (const auto& [path, shown] : admitted_) {
    if (shown == &volume && LabelAt(path) == volume.handle) report(path.str());
  }
  for (const std::string& path : MountsUnder(volume.directory)) {
    if (LabelAt(Must(AbsolutePath::Parse(path))) == volume.handle) report(path);
  }
  if (volume.storage.needs_guest) return;  // What is stacked on its loop device claims that.
  const std::string device = volume.driver->DeviceOf(volume.handle);
  const UniqueFd claim(open(device.c_str(), O_RDONLY | O_EXCL | O_CLOEXEC));
  if (!claim && errno == EBUSY && volume.driver->DeviceOf(volume.handle) == device)
    report("a mount");
}

void Oracle::Audit(const ChaosVolume& volume, const AbsolutePath& scratch) {
  std::string log;
  if (volume.storage.is_raw) {
    log = ReadText(volume.driver->ImageOf(volume.handle));
  } else {
    MakeDirectory(scratch);
    volume.driver->Inspect(volume.handle, scratch, [&] {
      if (Exists(scratch / kLog)) log = ReadText(scratch / kLog);
    });
  }
  log.erase(0, DiskDriver::kLabelSize);
  std::erase(log, '\0');

  const std::lock_guard lock(mutex_);
  std::set<std::string> missing = acknowledged_[volume.handle];
  for (const std::string_view line : Split(log, '\n')) {
    missing.erase(std::string(line));
    if (line.empty() || line.starts_with(volume.handle + " ")) continue;
    violations_.insert(fmt::format("{} holds the write {}", volume.handle, line));
  }
  if (!missing.empty() && volume.storage.keeps_data)
    violations_.insert(fmt::format("{} lacks {} of its writes", volume.handle, missing.size()));
  for (const std::string& file : FilesUnder(volume.directory)) {
    if (ReadText(volume.directory / file).empty()) continue;
    violations_.insert(
        fmt::format("a write is on the host's disk, in {}", volume.directory / file));
  }
}

std::vector<std::string> Oracle::violations() const {
  const std::lock_guard lock(mutex_);
  return {violations_.begin(), violations_.end()};
}

std::size_t Oracle::writes() const {
  const std::lock_guard lock(mutex_);
  std::size_t count = 0;
  for (const auto& entry : acknowledged_) count += entry.second.size();
  return count;
}

}  // namespace csi_shim::test
