// How packaging/dev/package clears its work folder, in a checkout whose rules pack nothing.
#include <filesystem>

#include "support/checkout.h"
#include "support/command.h"
#include "support/expect.h"
#include "support/sandbox.h"

namespace csi_shim::test {
namespace {

TEST(PackageScript, ClearsItsFolderButNeverThroughAMount) {
  const Sandbox sandbox;
  const AbsolutePath checkout = sandbox / "a checkout";
  const AbsolutePath script = checkout / "packaging/dev/package";
  const AbsolutePath rules = checkout / "packaging/debian/rules";
  const AbsolutePath work = checkout / "build/package";
  WriteText(script, ReadText(InCheckout("packaging/dev/package")));
  WriteText(rules, "#!/bin/sh\ntouch ../csi-shim_1.deb\n");
  std::filesystem::permissions(rules.str(), std::filesystem::perms::owner_all);
  WriteText(checkout / "packaging/debian/control", "");
  WriteText(checkout / "build/CMakeCache.txt", "");
  WriteText(work / "stale", "");
  WriteText(sandbox / "data/canary", "alive");

  for (const AbsolutePath& mount_point : {work, work / "debian/deep"}) {
    BindMount(sandbox / "data", mount_point);
    EXPECT_THAT(RunToEnd({"bash", script.str()}),
                ExitsSaying(1, "mounted at " + mount_point.str()));
    Unmount(mount_point);
    ASSERT_EQ(ReadText(sandbox / "data/canary"), "alive");
  }

  BindMount(sandbox / "data", checkout / "build/package-beside");
  EXPECT_THAT(RunToEnd({"bash", script.str()}), Exits(0));
  EXPECT_FALSE(Exists(work / "stale"));
}

}  // namespace
}  // namespace csi_shim::test
