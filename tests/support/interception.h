#pragma once

#include <array>
#include <functional>

#include "support/command.h"

namespace csi_shim::test {

// A system call that is about to be made.
struct SystemCall {
  pid_t thread = 0;
  long number = 0;
  std::array<std::uint64_t, 6> arguments = {};

  // The text that an argument points to, and the file of which one is a descriptor.
  std::string TextAt(std::size_t argument) const;
  std::string FileAt(std::size_t argument) const;
};

// Runs a program to its end. Each of the system calls `numbers`, in any of its threads or children,
// waits for `decide`, which gives the errno to fail it with, or 0 to let it go on.
ProgramResult RunIntercepted(const Words& words, const std::vector<long>& numbers,
                             const std::function<int(const SystemCall&)>& decide);

}  // namespace csi_shim::test
