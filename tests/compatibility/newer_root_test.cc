// A root of a later format is refused by every command that reads records, and stays as it was.
#include "base/text.h"
#include "fakes/shim_test.h"
#include "store/state_root.h"

namespace csi_shim::test {
namespace {

using NewerRoot = ShimTest;

TEST_F(NewerRoot, IsRefusedByTheCommandsAndTheDaemon) {
  const std::string target = Target("a").str();
  const std::string staging = StagingOf("vol").str();
  ASSERT_THAT(ShimOnDriver({"mount", "vol", target}), Exits(0));
  WriteText(layout().FormatFile(), fmt::format("{}\n", kStateFormat + 1));
  const Words files = FilesUnder(root());
  driver().ClearJournal();

  const std::string refusal = fmt::format(
      "has state format {}, and this csi-shim knows only up to {}", kStateFormat + 1, kStateFormat);
  for (const Words& words : std::vector<Words>{{"serve"},
                                               {"list"},
                                               {"in-use"},
                                               {"inspect", "vol"},
                                               {"stats", "vol"},
                                               {"doctor"},
                                               {"doctor", "--repair"},
                                               {"create", "new"},
                                               {"delete", "vol"},
                                               {"expand", "vol", "--size", "2Gi"},
                                               {"attach", "new"},
                                               {"stage", "new"},
                                               {"mount", "new", Target("b").str()},
                                               {"publish", "vol", Target("b").str()},
                                               {"umount", target},
                                               {"umount", target, "--force"},
                                               {"unpublish", target},
                                               {"unstage", "vol"},
                                               {"unstage", "--path", staging},
                                               {"detach", "vol"}}) {
    EXPECT_THAT(ShimOnDriver(words),
                AllOf(ExitsSaying(3, refusal), ExitsSaying(3, "use the newer csi-shim")))
        << Join(words, " ");
  }
  EXPECT_THAT(driver().Changes(), IsEmpty());
  EXPECT_EQ(FilesUnder(root()), files);
  EXPECT_EQ(LayersAt(Target("a")), 1);
}

}  // namespace
}  // namespace csi_shim::test
