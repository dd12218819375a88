#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include <array>
#include <cstddef>

#include "os/mount_operations.h"
#include "support/expect.h"
#include "support/sandbox.h"

namespace csi_shim::test {
namespace {

// Makes this process see a kernel from before mount_setattr.
void ImitateOldKernel() {
  std::array<sock_filter, 4> steps = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mount_setattr, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program = {.len = steps.size(), .filter = steps.data()};
  if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) _exit(2);
}

// Exits with 0 if a bind in a new user namespace is read-only and keeps the flags locked there.
void BindUnderLockedFlags(const Sandbox& sandbox, bool old_kernel) {
  if (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) _exit(3);
  WriteText(AbsolutePath() / "proc/self/uid_map", "0 0 1");
  if (old_kernel) ImitateOldKernel();
  Must(MountBind(sandbox / "source", sandbox / "target", {"ro", "noexec"}));
  constexpr unsigned long kExpected = ST_RDONLY | ST_NOEXEC | ST_NOSUID | ST_NODEV | ST_NOATIME;
  struct statvfs status = {};
  statvfs((sandbox / "target").c_str(), &status);
  _exit((status.f_flag & kExpected) == kExpected ? 0 : 1);
}

TEST(MountBindDeathTest, KeepsFlagsThatAUserNamespaceHasLocked) {
  const Sandbox sandbox;
  MakeDirectory(sandbox / "source");
  MakeDirectory(sandbox / "target");
  ASSERT_EQ(
      mount("tmpfs", (sandbox / "source").c_str(), "tmpfs", MS_NOSUID | MS_NODEV | MS_NOATIME, ""),
      0);
  EXPECT_EXIT(BindUnderLockedFlags(sandbox, false), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(BindUnderLockedFlags(sandbox, true), testing::ExitedWithCode(0), "");
}

TEST(MountBind, ReadOnlyReachesThePeersOfASharedMount) {
  const Sandbox sandbox;
  MountTmpfs(sandbox / "driver");
  ASSERT_EQ(mount(nullptr, (sandbox / "driver").c_str(), nullptr, MS_SHARED, nullptr), 0);
  BindMount(sandbox / "driver", sandbox / "host");
  MakeDirectory(sandbox / "driver/target");
  MakeDirectory(sandbox / "source");
  Must(MountBind(sandbox / "source", sandbox / "driver/target", {"ro"}));
  struct statvfs status = {};
  ASSERT_EQ(statvfs((sandbox / "host/target").c_str(), &status), 0);
  EXPECT_NE(status.f_flag & ST_RDONLY, 0);
}

}  // namespace
}  // namespace csi_shim::test
