#include "fakes/findings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"

namespace csi_shim::test {

void PrintTo(const Found& found, std::ostream* out) {
  *out << fmt::format("\n{} {} at {}: {} [{}]", found.severity, found.kind, found.path,
                      found.message, found.fix);
}

testing::Matcher<const Found&> Is(const std::string& severity, const std::string& kind,
                                  const AbsolutePath& path, const std::string& evidence) {
  return testing::FieldsAre(kind, severity, path.str(), HasSubstr(evidence), Not(IsEmpty()),
                            testing::_);
}

std::vector<Found> FindingsOf(const ProgramResult& result) {
  const nlohmann::json document = JsonOf(result);
  if (!document.contains("findings")) throw std::runtime_error(result.out);
  std::vector<Found> findings;
  for (const nlohmann::json& entry : document.at("findings")) {
    findings.push_back({entry.at("kind"), entry.at("severity"), entry.at("path"),
                        entry.at("message"), entry.at("fix"),
                        entry.at("interrupts").is_null() ? "" : entry.at("interrupts")});
  }
  const bool is_well =
      std::ranges::count(findings, "info", &Found::severity) == std::ssize(findings);
  EXPECT_THAT(result, Exits(is_well ? 0 : 1));
  return findings;
}

ProgramResult RunFix(const Found& found, const Words& environment) {
  const std::string script =
      fmt::format("PATH={}:$PATH; {}", ShellQuoted(BuiltProgram("")), found.fix);
  return RunToEnd({"bash", "-c", script}, environment);
}

}  // namespace csi_shim::test
