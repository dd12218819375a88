// faulty-server FAULT_FILE MOUNT_POINT: the server behind FaultyFilesystem.
#define FUSE_USE_VERSION 31

#include <fcntl.h>
#include <fuse.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <string_view>
#include <thread>

namespace {

int fault_file = -1;

// Zero or a negative errno, once the test no longer asks for a hang.
int AwaitVerdict(bool is_statfs = false) {
  while (true) {
    int fault = 0;
    if (pread(fault_file, &fault, sizeof fault, 0) < 0) return -errno;
    if (fault >= 0) return -fault;
    if (fault == -2 && !is_statfs) return 0;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

void* Begin(fuse_conn_info* /*connection*/, fuse_config* config) {
  config->attr_timeout = config->entry_timeout = config->negative_timeout = 0;
  std::puts("mounted");
  std::fflush(stdout);
  return nullptr;
}

int GetAttributes(const char* path, struct stat* status, fuse_file_info* /*file*/) {
  if (const int verdict = AwaitVerdict()) return verdict;
  status->st_mode = S_IFDIR | 0755;
  status->st_nlink = 2;
  return std::string_view(path) == "/" ? 0 : -ENOENT;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  fault_file = open(argv[1], O_RDONLY | O_CLOEXEC);

  fuse_operations operations = {};
  operations.init = Begin;
  operations.getattr = GetAttributes;
  operations.statfs = [](auto...) { return AwaitVerdict(/*is_statfs=*/true); };
  operations.opendir = [](auto...) { return AwaitVerdict(); };
  operations.readdir = [](auto...) { return AwaitVerdict(); };
  std::array<char*, 4> words = {argv[0], const_cast<char*>("-f"), const_cast<char*>("-s"), argv[2]};
  return fuse_main(static_cast<int>(words.size()), words.data(), &operations, nullptr);
}
