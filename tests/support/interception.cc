#include "support/interception.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <climits>
#include <future>

#include "os/system_disk.h"

namespace csi_shim::test {
namespace {

// For the calling thread, and all that it starts.
UniqueFd ListenTo(const std::vector<long>& numbers) {
  std::vector<sock_filter> code = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const long number : numbers) {
    code.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<std::uint32_t>(number), 0, 1));
    code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF));
  }
  code.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  const sock_fprog program = {static_cast<std::uint16_t>(code.size()), code.data()};
  return UniqueFd(static_cast<int>(
      syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program)));
}

}  // namespace

std::string SystemCall::TextAt(std::size_t argument) const {
  const UniqueFd memory(open(fmt::format("/proc/{}/mem", thread).c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, PATH_MAX + 1> text = {};
  const auto address = static_cast<off_t>(arguments.at(argument));
  return pread(memory.get(), text.data(), PATH_MAX, address) > 0 ? text.data() : "";
}

std::string SystemCall::FileAt(std::size_t argument) const {
  const auto link =
      SystemDisk().ReadLink(AbsolutePath() / fmt::format("proc/{}/fd/{}", thread,
                                                         static_cast<int>(arguments.at(argument))));
  return link ? link->value_or("") : "";
}

ProgramResult RunIntercepted(const Words& words, const std::vector<long>& numbers,
                             const std::function<int(const SystemCall&)>& decide) {
  const UniqueFd ended(eventfd(0, EFD_CLOEXEC));
  std::promise<std::pair<UniqueFd, pid_t>> started;
  auto result = std::async(std::launch::async, [&] {
    started.set_value({ListenTo(numbers), gettid()});
    const std::shared_ptr<void> on_exit(nullptr, [&](void*) { eventfd_write(ended.get(), 1); });
    return RunToEnd(words);
  });
  auto [listener, starter] = started.get_future().get();
  if (!listener) throw std::runtime_error("cannot intercept system calls");
  std::array<pollfd, 2> ready = {{{listener.get(), POLLIN}, {ended.get(), POLLIN}}};
  while (poll(ready.data(), ready.size(), -1) < 0 || ready[1].revents == 0) {
    seccomp_notif asked = {};
    if ((ready[0].revents & POLLIN) == 0 ||
        ioctl(listener.get(), SECCOMP_IOCTL_NOTIF_RECV, &asked) != 0)
      continue;
    SystemCall call = {static_cast<pid_t>(asked.pid), asked.data.nr};
    std::ranges::copy(asked.data.args, call.arguments.begin());
    seccomp_notif_resp answer = {.id = asked.id,
                                 .error = call.thread == starter ? 0 : -decide(call)};
    if (answer.error == 0) answer.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    ioctl(listener.get(), SECCOMP_IOCTL_NOTIF_SEND, &answer);
  }
  listener.Reset(-1);  // Whatever is still to come then fails, and does not wait.
  return result.get();
}

}  // namespace csi_shim::test
