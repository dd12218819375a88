// The manual's example, built outside the project against the installed library.
#include "fakes/shim_test.h"

namespace csi_shim::test {
namespace {

using Embedding = ShimTest;

TEST_F(Embedding, TheExampleBuildsAgainstTheInstalledPackageAndRuns) {
  const AbsolutePath noted = Must(AbsolutePath::Parse(BuiltProgram("source-directory")));
  const std::string example = ReadText(noted) + "/docs/examples/node_agent";
  const std::string prefix = (sandbox() / "prefix").str();
  const std::string build = (sandbox() / "build").str();
  ASSERT_THAT(RunToEnd({"cmake", "--install", noted.Parent().Parent().str(), "--prefix", prefix}),
              Exits(0));
  ASSERT_THAT(
      RunToEnd({"cmake", "-G", "Ninja", "-S", example, "-B", build, "-DCMAKE_PREFIX_PATH=" + prefix,
                std::string("-DCMAKE_CXX_FLAGS=") + CXX_FLAGS}),
      Exits(0));
  ASSERT_THAT(RunToEnd({"cmake", "--build", build}), Exits(0));

  const ProgramResult ran = RunToEnd({build + "/node_agent", root().str(), driver().name(),
                                      driver().endpoint(), "v", Target("a").str()});
  ASSERT_THAT(ran, Exits(0));
  EXPECT_EQ(ran.out, "in use: v\nfree: v\n");
  EXPECT_EQ(ReadText(driver().DirectoryOf("v") / "greeting"), "hello\n");
  EXPECT_THAT(Leftovers(), IsEmpty());
}

}  // namespace
}  // namespace csi_shim::test
