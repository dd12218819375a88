// A whole `csi-shim stage` process, against one grpcurl call that keeps no record.
#include "benchmarks/rig/figures.h"
#include "benchmarks/rig/programs.h"
#include "support/expect.h"

namespace csi_shim::test {
namespace {

TEST(Benchmark, command) {
  SKIP_UNLESS(IsOnPath("grpcurl"), "it needs grpcurl on PATH, which conda-forge has");
  const DiskDirectory directory;
  const BenchDriver driver(directory, BenchDriver::Mode::kIdle);
  const std::string protoset = (directory / "csi.protoset").str();
  ASSERT_THAT(RunToEnd({CSI_SHIM_PROTOC, "-I", CSI_SHIM_SPEC_DIR, "--include_imports", "-o",
                        protoset, "csi.proto"}),
              Exits(0));
  const std::string request = R"({"volumeId": "vol", "stagingTargetPath": "/staging",
      "volumeCapability": {"mount": {}, "accessMode": {"mode": "SINGLE_NODE_WRITER"}}})";
  const auto succeed = [](const Words& words) { EXPECT_THAT(RunToEnd(words), Exits(0)); };

  Samples ours;
  Samples theirs;
  for (int number = 0; number < 100; ++number) {
    ours.Time([&] {
      succeed(ShimWords(directory / "root",
                        {"stage", std::to_string(number), "--endpoint", driver.endpoint()}));
    });
    theirs.Time([&] {
      succeed({"grpcurl", "-plaintext", "-protoset", protoset, "-d", request, driver.endpoint(),
               "csi.v1.Node/NodeStageVolume"});
    });
  }
  PrintRatio("a whole csi-shim stage", ours, "grpcurl", theirs, 1);
}

}  // namespace
}  // namespace csi_shim::test
