// What libFuzzer calls. One program holds every target, and CSI_SHIM_FUZZ_TARGET picks one.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <iostream>

#include "fuzz/targets.h"

namespace csi_shim::test {
namespace {

const FuzzTarget& ChosenTarget() {
  const char* name = std::getenv("CSI_SHIM_FUZZ_TARGET");
  const auto* found =
      std::ranges::find(kFuzzTargets, name == nullptr ? "" : name, &FuzzTarget::name);
  if (found != kFuzzTargets.end()) return *found;
  std::cerr << "CSI_SHIM_FUZZ_TARGET must name a folder of tests/fuzz/corpus\n";
  std::_Exit(2);
}

}  // namespace
}  // namespace csi_shim::test

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto check = csi_shim::test::ChosenTarget().check;
  check({reinterpret_cast<const char*>(data), size});
  return 0;
}
