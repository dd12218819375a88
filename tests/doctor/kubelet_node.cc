#include "doctor/kubelet_node.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/encoding.h"
#include "base/text.h"
#include "os/system_disk.h"

namespace csi_shim::test {
namespace {

std::string OutputOf(const Words& words) {
  const ProgramResult result = RunToEnd(words);
  if (result.exit_code != 0) throw std::runtime_error(words.front() + ": " + result.err);
  return std::string(Trim(result.out));
}

}  // namespace

void PrintTo(const Found& found, std::ostream* out) {
  *out << fmt::format("\n{} {} at {}: {} [{}]", found.severity, found.kind, found.path,
                      found.message, found.fix);
}

testing::Matcher<const Found&> Is(const std::string& severity, const std::string& kind,
                                  const AbsolutePath& path, const std::string& evidence) {
  return testing::FieldsAre(kind, severity, path.str(), HasSubstr(evidence), Not(IsEmpty()));
}

KubeletNode::KubeletNode() {
  MakeDirectory(root() / "plugins_registry");
  driver().Register(root() / "plugins_registry");
}

AbsolutePath KubeletNode::PodTarget(const std::string& pod, const std::string& pv) const {
  return root() / "pods" / pod / "volumes/kubernetes.io~csi" / pv / "mount";
}

std::string KubeletNode::RecordText(const std::string& handle, const std::string& pv) {
  nlohmann::json record = {{"driverName", driver().name()}, {"volumeHandle", handle}};
  if (!pv.empty()) record.update({{"specVolID", pv}, {"nodeName", "node-1"}});
  return record.dump() + "\n";
}

AbsolutePath KubeletNode::Stage(const std::string& handle, const std::optional<AbsolutePath>& at) {
  AbsolutePath staging =
      at.value_or(CsiPlugin() / driver().name() / Sha256Hex(handle) / "globalmount");
  WriteText(Beside(staging), RecordText(handle));
  BindMount(driver().DirectoryOf(handle), staging);
  return staging;
}

AbsolutePath KubeletNode::Publish(const std::string& pod, const std::string& pv,
                                  const std::string& handle,
                                  const std::optional<AbsolutePath>& source) {
  AbsolutePath target = PodTarget(pod, pv);
  WriteText(Beside(target), RecordText(handle, pv));
  BindMount(source.value_or(driver().DirectoryOf(handle)), target);
  return target;
}

AbsolutePath KubeletNode::Run(const std::string& pod, const std::string& handle) {
  return Publish(pod, "pv-" + handle, handle, Stage(handle));
}

AbsolutePath KubeletNode::AddSubPath(const std::string& pod, const std::string& pv,
                                     const std::string& inner) {
  AbsolutePath bind = root() / "pods" / pod / "volume-subpaths" / pv / ("uses-" + inner) / "0";
  BindMount(PodTarget(pod, pv) / inner, bind);
  return bind;
}

AbsolutePath KubeletNode::MapDevice(const std::string& pod, const std::string& pv,
                                    const std::string& handle, const AbsolutePath& device) {
  const AbsolutePath blocks = CsiPlugin() / "volumeDevices";
  AbsolutePath target = blocks / "publish" / pv / pod;
  WriteText(blocks / pv / "data/vol_data.json", RecordText(handle, pv));
  MakeDirectory(blocks / "staging" / pv);
  BindMount(device, target);
  BindMount(target, blocks / pv / "dev" / pod);
  const AbsolutePath link = root() / "pods" / pod / "volumeDevices/kubernetes.io~csi" / pv;
  MakeDirectory(link.Parent());
  Must(SystemDisk().MakeLink(link, target.str()));
  return target;
}

std::string KubeletNode::PublishInline(const std::string& pod, const std::string& name) {
  std::string handle = "csi-" + Sha256Hex(pod + name);
  Publish(pod, name, handle);
  return handle;
}

AbsolutePath KubeletNode::NewDisk(const std::string& name, bool with_filesystem) {
  const std::string image = (sandbox() / name).str();
  OutputOf({"truncate", "--size=8M", image});
  if (with_filesystem) OutputOf({"mkfs.ext4", "-q", image});
  AwaitTurnAtLoopNumbers();
  return Must(AbsolutePath::Parse(OutputOf({"losetup", "--find", "--show", image})));
}

UniqueFd KubeletNode::Listen(const AbsolutePath& path) {
  MakeDirectory(path.Parent());
  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.str().copy(address.sun_path, sizeof address.sun_path - 1);
  if (bind(fd.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      listen(fd.get(), SOMAXCONN) != 0) {
    throw std::runtime_error(OsError("listening on", path.str()).message);
  }
  return fd;
}

std::unique_ptr<Background> KubeletNode::InOtherNamespace(const std::string& script,
                                                          const std::string& propagation) {
  auto process =
      std::make_unique<Background>(Words{"unshare", "--mount", "--propagation", propagation, "sh",
                                         "-ec", script + "; echo ready; exec sleep 600"});
  if (!Eventually([&] { return !process->out().empty() || !process->IsRunning(); }) ||
      !process->IsRunning()) {
    throw std::runtime_error("no other namespace: " + process->err());
  }
  return process;
}

std::vector<Found> KubeletNode::FindingsOf(const ProgramResult& result) {
  const nlohmann::json document = JsonOf(result);
  if (!document.contains("findings")) throw std::runtime_error(result.out);
  std::vector<Found> findings;
  for (const nlohmann::json& entry : document.at("findings")) {
    findings.push_back({entry.at("kind"), entry.at("severity"), entry.at("path"),
                        entry.at("message"), entry.at("fix")});
  }
  const bool is_well =
      std::ranges::count(findings, "info", &Found::severity) == std::ssize(findings);
  EXPECT_THAT(result, Exits(is_well ? 0 : 1));
  return findings;
}

std::vector<Found> KubeletNode::Examine(const Words& options) const {
  return FindingsOf(Shim(Words{"doctor", "--json"} + options));
}

ProgramResult KubeletNode::RunFix(const Found& found, const Words& environment) {
  const std::string script =
      fmt::format("PATH={}:$PATH; {}", ShellQuoted(BuiltProgram("")), found.fix);
  return RunToEnd({"bash", "-c", script}, environment);
}

bool KubeletNode::CanaryIsIntact(const std::string& handle) {
  return ReadText(driver().DirectoryOf(handle) / kCanary) == handle;
}

}  // namespace csi_shim::test
