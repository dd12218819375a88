// node_agent ROOT DRIVER SOCKET TASKS
// Runs tasks on volumes for a pretend control plane, whose orders are the lines of standard input.
// It keeps no journal, and may be killed at any moment.
#include <csi_shim/node.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>
#include <vector>

namespace {

using csi_shim::Result;

constexpr const char* kOwner = "manual/node-agent";

class Agent {
 public:
  Agent(csi_shim::Node node, std::string driver, std::filesystem::path tasks)
      : node_(std::move(node)), driver_(std::move(driver)), tasks_(std::move(tasks)) {}

  // A task whose mount stands goes on. Any other was starting or stopping, so its target goes.
  Result<void> Recover() const {
    const auto volumes = node_.List();
    if (!volumes) return volumes.error();
    for (const csi_shim::VolumeInfo& volume : *volumes) {
      for (const csi_shim::TargetInfo& target : volume.targets) {
        if (target.owner != kOwner) continue;
        if (target.state == csi_shim::TargetState::kPublished) {
          std::cout << "running " << std::filesystem::path(target.path).filename().string() << '\n';
        } else if (const auto released = node_.Unmount(target.path); !released) {
          return released.error();
        }
      }
    }
    return {};
  }

  Result<void> Obey(const std::string& order) const {
    std::istringstream words(order);
    std::string verb;
    std::string name;
    std::string task;
    std::int64_t bytes = 0;
    words >> verb >> name;
    const csi_shim::VolumeId volume = {driver_, name};
    if (verb == "create" && words >> bytes) return Create(name, bytes);
    if (verb == "start" && words >> task && IsTaskName(task)) return Start(volume, task);
    if (verb == "stop" && IsTaskName(name)) return node_.Unmount(tasks_ / name);
    if (verb == "usage") return ShowUsage(volume);
    if (verb == "grow" && words >> bytes) return Grow(volume, bytes);
    return csi_shim::Error{csi_shim::ErrorCode::kUsage, "unknown order"};
  }

  // The control plane may detach whatever this line leaves out.
  Result<void> ReportInUse() const {
    const auto volumes = node_.List();
    if (!volumes) return volumes.error();
    std::cout << "in use:";
    for (const csi_shim::VolumeInfo& info : *volumes) {
      if (info.in_use) std::cout << ' ' << (info.volume ? info.volume->handle : "(unidentified)");
    }
    std::cout << '\n' << std::flush;
    return {};
  }

 private:
  static bool IsTaskName(const std::string& text) {
    return !text.empty() && text.find_first_of("./") == std::string::npos;
  }

  Result<void> Create(const std::string& name, std::int64_t bytes) const {
    const auto created = node_.Create(driver_, name, bytes);
    if (!created) return created.error();
    std::cout << "created " << created->volume.handle << '\n';
    return {};
  }

  Result<void> Start(const csi_shim::VolumeId& volume, const std::string& task) const {
    const csi_shim::TargetOptions own = {.context = {{"task", task}}};
    if (auto mounted = node_.Mount(volume, tasks_ / task, {}, own); !mounted) return mounted;
    std::ofstream(tasks_ / task / task) << "hello\n";  // All the work that our tasks do.
    std::cout << "running " << task << '\n';
    return {};
  }

  Result<void> ShowUsage(const csi_shim::VolumeId& volume) const {
    const auto stats = node_.Stats(volume);
    if (!stats) return stats.error();
    const csi_shim::Amounts bytes = stats->bytes.value_or(csi_shim::Amounts());
    std::cout << "used " << bytes.used << " of " << bytes.total << '\n';
    return {};
  }

  Result<void> Grow(const csi_shim::VolumeId& volume, std::int64_t bytes) const {
    const auto grown = node_.Expand(volume, bytes);
    if (!grown) return grown.error();
    std::cout << "grown to " << grown->bytes
              << (grown->waits_for_stage ? ", usable after the next stage\n" : "\n");
    return {};
  }

  csi_shim::Node node_;
  std::string driver_;
  std::filesystem::path tasks_;
};

// After a failure the control plane repeats its order, or gives the reverse.
template <typename T>
bool Check(const Result<T>& result) {
  if (!result) std::cout << "failed: " << result.error().message << '\n' << std::flush;
  return static_cast<bool>(result);
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  const std::vector<std::string> words(argv, argv + argc);
  if (words.size() != 5) {
    std::cerr << "usage: node_agent ROOT DRIVER SOCKET TASKS\n";
    return 2;
  }
  auto node = csi_shim::Node::Open(
      {.root = words[1], .drivers = {{words[2], {.node = words[3]}}}, .owner = kOwner});
  if (!Check(node)) return 1;
  const Agent agent(*std::move(node), words[2], words[4]);
  Check(agent.Recover());
  Check(agent.ReportInUse());
  for (std::string order; std::getline(std::cin, order);) {
    Check(agent.Obey(order));
    Check(agent.ReportInUse());
  }
}
