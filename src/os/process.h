// Running other programs: without a shell, in their own process group, holding none of our files.
#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "base/time.h"
#include "os/child.h"

namespace csi_shim {

struct Program {
  // The first is the program. A bare name is looked up on PATH, then in /usr/sbin and /sbin.
  std::vector<std::string> arguments;
  std::vector<std::string> environment;  // "NAME=value", added to ours.
  bool dies_with_us = false;  // RunProgram kills its group if we are killed while it runs.
};

// For this process alone: the programs that it runs get the limit that it had. Call it before
// starting threads.
void RaiseDescriptorLimit();

// Its standard input is empty, and its output goes to the two descriptors.
Result<Child> StartProgram(const Program& program, int stdout_fd, int stderr_fd);

struct ProgramResult {
  int exit_code = 0;  // 128 plus the signal, if one ended it.
  std::string out;
  std::string err;
};

// Runs it to its end. A timeout, a cancellation or over `output_limit` bytes on either stream kills
// its process group and gives kRetry, since it may have acted; failing to start gives kFailed.
Result<ProgramResult> RunProgram(const Program& program, const Call& call,
                                 std::size_t output_limit = std::size_t{1} << 20U);
// The same, and `result` keeps what it had printed when that fails.
Result<void> RunProgramInto(ProgramResult& result, const Program& program, const Call& call,
                            std::size_t output_limit);

}  // namespace csi_shim
