// Running the csi-shim that was built beside the tests, and other programs.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "os/process.h"
#include "support/expect.h"

namespace csi_shim {

void PrintTo(const ProgramResult& result, std::ostream* out);

}  // namespace csi_shim

namespace csi_shim::test {

using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second);

// The path of a program in the build's bin/.
std::string BuiltProgram(std::string_view name);

ProgramResult RunToEnd(const Words& words, const Words& environment = {});
// Throws unless it succeeds.
void MustRun(const Words& words);
bool IsOnPath(const std::string& program);

// csi-shim with `--root root` and `words`.
Words ShimWords(const AbsolutePath& root, const Words& words);

// Standard output as exactly one JSON document.
nlohmann::json JsonOf(const ProgramResult& result);

MATCHER_P(Exits, code, "") { return arg.exit_code == code; }

// The text may be on either stream.
// NOLINTNEXTLINE(performance-unnecessary-value-param)
MATCHER_P2(ExitsSaying, code, text, "") {
  return arg.exit_code == code && (arg.out + arg.err).find(text) != std::string::npos;
}

// A program that runs while the test goes on. It is killed with the test if it is still running.
class Background {
 public:
  explicit Background(const Words& words, const Words& environment = {});
  ~Background();

  pid_t pid() const { return child_.pid(); }
  void Signal(int signal) const { child_.Signal(signal); }
  bool IsRunning() { return !child_.Wait(std::chrono::steady_clock::now()); }

  // What it has printed so far.
  std::string out() const;
  std::string err() const;

  ProgramResult Finish();
  // Signals it and waits for its end.
  ProgramResult Stop(int signal);

 private:
  UniqueFd out_;
  UniqueFd err_;
  Child child_;
};

}  // namespace csi_shim::test
