#include <sys/mman.h>

#include <nlohmann/json.hpp>

#include "base/unique_fd.h"
#include "doctor/objects.h"
#include "fuzz/properties.h"
#include "fuzz/targets.h"
#include "os/descriptor_io.h"

namespace csi_shim::test {

void CheckObjects(std::string_view input) {
  const UniqueFd file(memfd_create("objects", MFD_CLOEXEC));
  Require(static_cast<bool>(WriteAll(file.get(), input, "the input")), "the input can be stored");
  const auto objects = doctor::ReadClusterObjects(fmt::format("/proc/self/fd/{}", file.get()));
  if (!objects) {
    Require(objects.error().code == ErrorCode::kUsage, "a bad file is a usage error");
    return RequireDiscreet(objects.error());
  }
  const bool is_utf16 = input.starts_with("\xFF\xFE") || input.starts_with("\xFE\xFF");
  Require(is_utf16 || nlohmann::json::accept(input), "only a whole document is taken");
}

}  // namespace csi_shim::test
