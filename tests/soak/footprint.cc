#include "soak/footprint.h"

#include <unistd.h>

#include <cmath>
#include <filesystem>

#include "base/text.h"
#include "os/descriptor_io.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

std::size_t CountEntries(const std::string& directory) {
  return std::distance(std::filesystem::directory_iterator(directory), {});
}

}  // namespace

DaemonFootprint DaemonFootprint::Of(pid_t daemon, const AbsolutePath& root,
                                    const ReservedPort& metrics) {
  const std::string process = fmt::format("/proc/{}", daemon);
  const std::string status = Must(ReadFile(process + "/status", 1 << 16));
  const auto kib = [&](std::string_view key) {
    return std::stoll(status.substr(status.find(key) + key.size()));
  };
  DaemonFootprint footprint = {.resident_kib = kib("VmRSS:"),
                               .peak_kib = kib("VmHWM:"),
                               .descriptors = CountEntries(process + "/fd"),
                               .threads = CountEntries(process + "/task")};
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root.str())) {
    ++footprint.files;
    if (entry.is_regular_file())
      footprint.file_bytes += static_cast<std::int64_t>(entry.file_size());
  }
  // Last, since a scrape takes a descriptor.
  constexpr std::string_view kHeap = "\ncsi_shim_heap_bytes ";
  const std::string scraped = metrics.Get("/metrics");
  footprint.heap_kib =
      std::llround(std::stod(scraped.substr(scraped.find(kHeap)).substr(kHeap.size())) / 1024);
  return footprint;
}

std::string DaemonFootprint::Describe() const {
  return fmt::format(
      "{} KiB of heap, {} resident, {} at its peak, {} descriptors, {} threads, {} files of {} "
      "bytes",
      heap_kib, resident_kib, peak_kib, descriptors, threads, files, file_bytes);
}

}  // namespace csi_shim::test
