#include "library/kubelet.h"

#include <sys/inotify.h>

#include "base/text.h"
#include "os/child.h"
#include "os/descriptor_io.h"
#include "os/processes.h"
#include "os/resolve_path.h"
#include "os/unix_socket.h"

namespace csi_shim {
namespace {

constexpr std::string_view kUsualKubeletRoot = "/var/lib/kubelet";

// Kubelet opens the record of a teardown that it has yet to finish ten times a second, even while
// it backs off or waits for the driver. What cannot be watched counts as opened.
bool IsOpenedSoon(const AbsolutePath& file, const Call& call) {
  const UniqueFd events(inotify_init1(IN_CLOEXEC));
  if (!events || inotify_add_watch(events.get(), file.c_str(), IN_OPEN | IN_DONT_FOLLOW) < 0) {
    return true;
  }
  const TimePoint end = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  return !WaitUntilReadable({events.get()}, end, call.stop).empty() || call.stop.stop_requested();
}

// Empty if it has none.
std::string RootOptionOf(pid_t kubelet) {
  constexpr std::string_view kOption = "--root-dir";
  const std::vector<std::string> words = ArgumentsOf(kubelet);
  std::string value;
  for (std::size_t i = 0; i + 1 < words.size(); ++i) {
    if (words[i] == kOption) value = words[i + 1];
    if (words[i].starts_with(fmt::format("{}=", kOption)))
      value = words[i].substr(kOption.size() + 1);
  }
  return value;
}

}  // namespace

std::vector<AbsolutePath> RootsOfRunningKubelets() {
  std::set<std::string> candidates = {std::string(kUsualKubeletRoot)};
  if (const auto pids = OtherProcesses()) {
    for (const pid_t pid : *pids) {
      if (CommandOf(pid) == "kubelet") candidates.insert(RootOptionOf(pid));
    }
  }
  // One that is part of another program, as in k3s, shows only by its socket.
  constexpr std::size_t kLargestTable = 64 << 20;
  if (const auto sockets = ReadFile("/proc/net/unix", kLargestTable)) {
    for (const std::string_view line : Split(*sockets, '\n')) {
      const std::size_t start = line.find(" /");
      const std::size_t end = line.rfind("/pod-resources/");
      if (start < end && end != std::string_view::npos) {
        candidates.emplace(line.substr(start + 1, end - start - 1));
      }
    }
  }
  std::set<AbsolutePath> roots;
  for (const std::string& candidate : candidates) {
    const auto root = candidate.starts_with('/') ? ResolvePath(candidate) : Error();
    if (root && AcceptsConnections(Layout(*root).KubeletSocket())) roots.insert(*root);
  }
  return {roots.begin(), roots.end()};
}

bool Kubelet::Needs(const AbsolutePath& record, const std::string& pod_uid,
                    const Call& call) const {
  if (!AcceptsConnections(root_.layout().KubeletSocket())) return false;
  if (!pod_uid.empty() && ReadPods(call).IsActive(pod_uid) != false) return true;
  return IsOpenedSoon(record, call);
}

AbsolutePath Kubelet::FindItsRoot() const {
  const AbsolutePath& root = root_.layout().root();
  const std::string option = RootOptionOf(ListenerOf(root_.layout().KubeletSocket()).value_or(0));
  const std::string given = root_as_given_ == root ? "" : root_as_given_.str();
  for (const std::string& text : {option, given, std::string(kUsualKubeletRoot)}) {
    const auto candidate = AbsolutePath::Parse(text);
    const auto resolved = candidate ? ResolvePath(candidate->str()) : candidate;
    if (resolved && *resolved == root) return *candidate;
  }
  return root;
}

AbsolutePath Kubelet::Spell(const AbsolutePath& path) const {
  std::call_once(found_, [this] { its_root_ = FindItsRoot(); });
  const AbsolutePath& root = root_.layout().root();
  return path.IsAtOrUnder(root) ? its_root_ / path.RelativeTo(root) : path;
}

}  // namespace csi_shim
