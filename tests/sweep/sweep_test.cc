// While a volume is held, fails each system call with which its teardown looks at the kernel.
#include <fcntl.h>
#include <sys/syscall.h>

#include "base/text.h"
#include "fakes/storage_test.h"
#include "support/container.h"
#include "support/interception.h"

namespace csi_shim::test {
namespace {

constexpr long kStatMount = 457;
constexpr long kListMount = 458;

// Each of these is about the file of a descriptor, or takes a directory's and a path.
const std::vector<long> kOnDescriptor = {SYS_read,    SYS_pread64, SYS_getdents64,
                                         SYS_fstatfs, SYS_fstat,   SYS_ioctl};
const std::vector<long> kOnPathAt = {SYS_openat,     SYS_openat2,    SYS_statx,
                                     SYS_newfstatat, SYS_readlinkat, SYS_name_to_handle_at};

// Takes the number after `prefix` out of `path`, and gives it.
std::optional<pid_t> TakeNumber(std::string& path, std::string_view prefix) {
  const std::size_t found = path.find(prefix);
  if (found == std::string::npos) return std::nullopt;
  const std::size_t start = found + prefix.size();
  const std::size_t length = path.find('/', start) - start;
  const auto number = ParseInteger<pid_t>(std::string_view(path).substr(start, length));
  if (number) path.replace(start, length, "N");
  return number;
}

class Sweep : public StorageTest {
 protected:
  // `restore` puts the node back as it was before a teardown.
  void FailEachLook(pid_t holder, const std::function<void()>& restore) {
    holder_ = holder;
    Release("", 0);
    restore();
    const std::set<std::string> looks = Release("", 0);
    EXPECT_GT(looks.size(), 20);
    for (const std::string& look : looks) {
      for (const int error : {EMFILE, EACCES, EIO}) {
        restore();
        Release(look, error);
        ASSERT_EQ(CutsOf("a"), 0) << look << " failed with " << strerrorname_np(error);
        ASSERT_FALSE(HasFailure()) << look << " failed with " << strerrorname_np(error);
      }
    }
    EXPECT_THAT(VolumesInUse(), ElementsAre("a"));
  }

 private:
  // The same in every run. Empty for our own files, libraries, and processes that hold nothing.
  std::string NameOf(const SystemCall& call) const {
    std::string path;
    if (std::ranges::count(kOnDescriptor, call.number) > 0) {
      path = call.FileAt(0);
    } else if (std::ranges::count(kOnPathAt, call.number) > 0) {
      path = call.TextAt(1);
      if (!path.starts_with('/')) path = call.FileAt(0) + "/" + path;
    } else {
      path = call.number == SYS_readlink ? call.TextAt(0) : "/proc/self/mounts";
    }
    const auto pid = TakeNumber(path, "/proc/");
    const bool is_kernels = path.starts_with("/proc") || path.starts_with("/sys") ||
                            path.starts_with("/dev") || path.starts_with(Target("a").str()) ||
                            path.find("/globalmount") != std::string::npos;
    const bool is_own =
        pid && Exists(AbsolutePath() / fmt::format("proc/{}/task/{}", *pid, call.thread));
    // The command's own files and mappings are many and alike, and hold nothing.
    const bool is_own_file =
        (is_own || path.starts_with("/proc/self/")) &&
        (path.find("/fd/") != std::string::npos || path.find("/map_files/") != std::string::npos);
    const bool is_other_loop = path.ends_with("/loop/backing_file");
    if (!is_kernels || (pid && pid != holder_ && !is_own) || is_own_file || is_other_loop)
      return "";
    return fmt::format("call {} on {}{}", call.number, path, is_own ? " of its own" : "");
  }

  // Gives the looks that it took.
  std::set<std::string> Release(const std::string& failing, int error) {
    std::vector<long> numbers = {SYS_readlink, kStatMount, kListMount};
    for (const auto* more : {&kOnDescriptor, &kOnPathAt})
      numbers.insert(numbers.end(), more->begin(), more->end());
    std::map<std::string, int> counts;
    std::set<std::string> looks;
    const ProgramResult result =
        RunIntercepted(UmountWords("a"), numbers, [&](const SystemCall& call) {
          const std::string name = NameOf(call);
          if (name.empty()) return 0;
          return *looks.insert(fmt::format("{}, time {}", name, ++counts[name])).first == failing
                     ? error
                     : 0;
        });
    EXPECT_THAT(result, testing::AnyOf(Exits(1), Exits(3), Exits(4)));
    return looks;
  }

  pid_t holder_ = 0;
};

TEST_P(Sweep, NoFailureFreesWhatAContainerHas) {
  const Container container(R"(mount --bind "$1" "$2")", {Target("a").str(), elsewhere().str()});
  FailEachLook(container.pid(), [&] {
    if (LayersAt(Target("a")) > 0) return;
    ASSERT_THAT(Mount("a", "a"), Exits(0));
  });
}

TEST_P(Sweep, NoFailureFreesWhatIsOpenAfterALazyUnmount) {
  Background holder({"sh", "-c", R"(exec 3<"$0"; echo ready; exec sleep infinity)",
                     LabelFile(Target("a")).str()});
  ASSERT_TRUE(Eventually([&] { return !holder.out().empty(); }));
  Unmount(Target("a"));
  FailEachLook(holder.pid(), [] {});
}

// One of each kind that the kernel is asked about in a way of its own.
INSTANTIATE_TEST_SUITE_P(On, Sweep,
                         CasesOf({"ext4", "btrfs_two_disks", "fuse", "directory", "raw"}),
                         NameOfCase);

}  // namespace
}  // namespace csi_shim::test
