// Reading doctor's findings, and running their fixes.
#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "support/command.h"

namespace csi_shim::test {

struct Found {
  std::string kind;
  std::string severity;
  std::string path;
  std::string message;
  std::string fix;
  std::string interrupts;
};

void PrintTo(const Found& found, std::ostream* out);

testing::Matcher<const Found&> Is(const std::string& severity, const std::string& kind,
                                  const AbsolutePath& path, const std::string& evidence = "");

// Of `doctor --json`. Also checks the exit code against the severities.
std::vector<Found> FindingsOf(const ProgramResult& result);

// Runs the suggested command in a shell, exactly as it was printed.
ProgramResult RunFix(const Found& found, const Words& environment = {});

}  // namespace csi_shim::test
