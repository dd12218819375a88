#include "os/descriptor_io.h"

#include <fcntl.h>

#include <array>
#include <utility>

#include "base/unique_fd.h"
#include "base/units.h"

namespace csi_shim {

Result<std::string> ReadToEnd(int fd, std::size_t limit, std::string_view name,
                              std::size_t known_size) {
  std::string content;
  std::array<char, 16384> buffer;
  while (true) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(fd, buffer.data(), buffer.size()));
    if (count < 0) return OsError("reading", name);
    if (count == 0) return content;
    content.append(buffer.data(), count);
    if (content.size() > limit) {
      return Failed("{} is larger than {}", name, FormatSize(static_cast<std::int64_t>(limit)));
    }
    if (content.size() == known_size && std::cmp_less(count, buffer.size())) return content;
  }
}

Result<void> WriteAll(int fd, std::string_view bytes, std::string_view name) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(write(fd, bytes.data(), bytes.size()));
    if (count < 0) return OsError("writing", name);
    bytes.remove_prefix(count);
  }
  return {};
}

Result<std::string> ReadFile(const std::string& path, std::size_t limit) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC));
  if (!fd || fcntl(fd.get(), F_SETFL, 0) != 0) return OsError("opening", path);
  return ReadToEnd(fd.get(), limit, path);
}

}  // namespace csi_shim
