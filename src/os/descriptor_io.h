// Whole reads and writes.
#pragma once

#include <string>
#include <string_view>

#include "base/error.h"

namespace csi_shim {

// Reads to the end. More than `limit` bytes is an error. `name` is for messages. A
// regular file's `known_size` spares the read that finds its end.
Result<std::string> ReadToEnd(int fd, std::size_t limit, std::string_view name,
                              std::size_t known_size = 0);
Result<void> WriteAll(int fd, std::string_view bytes, std::string_view name);

// Reads a file that a user named, or one of the kernel's. Unlike Disk::Read it follows symlinks
// and takes a pipe. A FIFO that nobody writes to reads as empty.
Result<std::string> ReadFile(const std::string& path, std::size_t limit);

}  // namespace csi_shim
