#include "base/text.h"
#include "fuzz/properties.h"
#include "fuzz/targets.h"
#include "fuzz/writers.h"
#include "store/secrets_file.h"

namespace csi_shim::test {

void CheckSecrets(std::string_view input) {
  const auto secrets = ParseSecrets(input);
  if (!secrets) {
    Require(secrets.error().code == ErrorCode::kUsage, "a bad file is a usage error");
    return RequireDiscreet(secrets.error());
  }
  const StringMap& values = secrets->Reveal();
  bool fits_assignments = !values.empty();
  for (const auto& [key, value] : values) {
    Require(!key.empty() && ShellQuoted(key) == key, "a key is a plain word");
    Require(IsUtf8(value), "a value is UTF-8, as CSI requires");
    if (value.find('\0') != std::string::npos || value.find('\r') != std::string::npos) {
      fits_assignments = false;
    }
  }
  const auto reads_the_same = [&](const std::string& bytes) {
    const auto again = ParseSecrets(bytes);
    return again && again->Reveal() == values;
  };
  Require(reads_the_same(SavedOnWindows(*DecodeTextFile(input))), "a BOM and CRLF change nothing");
  Require(reads_the_same(WriteJson(values)), "secrets read the same as JSON");
  Require(!fits_assignments || reads_the_same(WriteAssignments(values)),
          "secrets read the same as KEY=VALUE");
}

}  // namespace csi_shim::test
