#include "kubectl_plugin/kubectl.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <memory>
#include <thread>

#include "base/text.h"
#include "base/units.h"

extern char** environ;  // NOLINT(readability-redundant-declaration): not every libc declares it.

namespace csi_shim::kubectl_plugin {
namespace {

using Clock = std::chrono::steady_clock;
using TemporaryFile = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

constexpr Duration kLongestRun = std::chrono::minutes(3);

std::atomic<bool> is_interrupted = false;

Error Interrupted() { return Retry("interrupted"); }

std::string ContentOfFile(std::FILE* file) {
  std::string text;
  std::array<char, 65536> block{};
  if (std::fseek(file, 0, SEEK_SET) != 0) return text;
  while (std::feof(file) == 0 && std::ferror(file) == 0)
    text.append(block.data(), std::fread(block.data(), 1, block.size(), file));
  return text;
}

Result<int> AwaitExit(pid_t pid, bool is_undo) {
  const TimePoint give_up = Clock::now() + kLongestRun;
  const auto is_called_off = [&] { return is_interrupted && !is_undo; };
  int status = 0;
  while (waitpid(pid, &status, WNOHANG) == 0) {
    if (is_called_off() || Clock::now() > give_up) kill(pid, SIGKILL);
    std::this_thread::sleep_for(Duration(5));
  }
  if (is_called_off()) return Interrupted();
  if (!WIFEXITED(status)) return Retry("kubectl did not finish");
  return WEXITSTATUS(status);
}

}  // namespace

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

void CatchInterrupts() {
  // Without SA_RESTART, so that a question on the terminal ends too.
  struct sigaction action = {};
  action.sa_handler = [](int) { is_interrupted = true; };
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) sigaction(signal, &action, nullptr);
}

Result<void> Await(std::string_view what, Duration limit,
                   const std::function<Result<bool>()>& is_done) {
  const TimePoint start = Clock::now();
  while (!CSI_TRY(is_done())) {
    const auto waited = std::chrono::duration_cast<Duration>(Clock::now() - start);
    if (waited > limit)
      return Retry("gave up after {}, waiting for {}", FormatDuration(limit), what);
    std::this_thread::sleep_for(std::clamp(waited / 10, Duration(100), Duration(1000)));
    if (is_interrupted) return Interrupted();
  }
  return {};
}

Error Reply::AsError() const {
  const std::string said(Trim(err.empty() ? out : err));
  const auto says = [&](std::string_view text) { return said.find(text) != std::string::npos; };
  if (says("violates PodSecurity")) {
    return Refused("{}", said)
        .WithHint(
            "doctor's pod must be privileged: give --helper-namespace one that has the label "
            "pod-security.kubernetes.io/enforce=privileged");
  }
  if (says("(Forbidden)") || says("is forbidden")) {
    return Refused("{}", said)
        .WithHint(
            "use a --context that may, or have the role in kubectl-plugin-rbac.yaml bound to you");
  }
  return says("disruption budget") ? Refused("{}", said) : Retry("kubectl: {}", said);
}

Result<Reply> Kubectl::Spawn(const Words& words, std::string_view input, bool is_undo) const {
  if (is_interrupted && !is_undo) return Interrupted();
  // Files in place of pipes, so that nobody waits for a reader.
  std::vector<TemporaryFile> streams;
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    if (!streams.emplace_back(std::tmpfile(), std::fclose))
      return OsError("making", "a temporary file");
  }
  if (std::fwrite(input.data(), 1, input.size(), streams[0].get()) != input.size() ||
      std::fseek(streams[0].get(), 0, SEEK_SET) != 0) {
    return OsError("writing", "a temporary file");
  }
  Words line = Words{"kubectl"} + connection_ + words;
  std::vector<char*> arguments;
  for (std::string& word : line) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int fd = 0; fd <= STDERR_FILENO; ++fd)
    posix_spawn_file_actions_adddup2(&actions, fileno(streams[fd].get()), fd);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  // Out of the terminal's group, Ctrl-C does not reach it.
  if (is_undo) posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t pid = 0;
  const int problem =
      posix_spawnp(&pid, "kubectl", &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (problem != 0) return OsError("running", "kubectl", problem).As(ErrorCode::kUsage);
  const int exit_code = CSI_TRY(AwaitExit(pid, is_undo));
  return Reply{exit_code, ContentOfFile(streams[1].get()), ContentOfFile(streams[2].get())};
}

Result<Reply> Kubectl::Run(const Words& words, std::string_view input) const {
  return Spawn(words, input, /*is_undo=*/false);
}

Result<std::string> Kubectl::Do(const Words& words, std::string_view input) const {
  Reply reply = CSI_TRY(Run(words, input));
  if (reply.exit_code != 0) return reply.AsError();
  return std::move(reply.out);
}

Result<Json> Kubectl::Get(const Words& words) const {
  return kube::ParseOrNull(
      CSI_TRY(Do(Words{"get", "--output=json", "--ignore-not-found"} + words)));
}

bool Kubectl::Undo(const Words& words) const {
  const auto reply = Spawn(words, "", /*is_undo=*/true);
  if (reply && (reply->exit_code == 0 || reply->err.find("(NotFound)") != std::string::npos))
    return true;
  fmt::print(stderr, "csi-shim: {}\n  this is left to do: {}\n",
             Printable((reply ? reply->AsError() : reply.error()).message),
             ShellLine(Words{"kubectl"} + connection_ + words));
  return false;
}

std::string ShellLine(const Words& words) {
  Words quoted;
  for (const std::string& word : words) quoted.push_back(ShellQuoted(word));
  return Join(quoted, " ");
}

}  // namespace csi_shim::kubectl_plugin
