#include "doctor/kubelet_node.h"

#include <sys/mount.h>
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
  sandbox().AwaitTurnAtLoopNumbers();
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

void KubeletNode::NamePod(const std::string& pod, const std::string& name) {
  MakeDirectory(sandbox() / fmt::format("logs/{}_{}", ReplaceAll(name, "/", "_"), pod));
}

std::unique_ptr<Background> KubeletNode::StartContainer(const std::string& pod,
                                                        const std::string& script) {
  const AbsolutePath hosts = root() / "pods" / pod / "etc-hosts";
  WriteText(hosts, "");
  WriteText(sandbox() / "hosts", "");
  MakeDirectory(sandbox() / "data");
  // A container has none of the node's mounts but those that it is given.
  return InOtherNamespace(
      fmt::format("mount --bind {} {}; {}; findmnt -rno TARGET | grep -E '^({}|{})/' | tac | xargs "
                  "-r -n 1 umount -l",
                  hosts, sandbox() / "hosts", script, root(), sandbox() / "storage"));
}

void KubeletNode::ShareTheRoot() {
  ASSERT_EQ(mount(nullptr, sandbox().path().c_str(), nullptr, MS_SHARED, nullptr), 0);
  BindMount(root(), root());
  BindMount(root(), sandbox() / "alias");
}

std::vector<Found> KubeletNode::Examine(const Words& options) const {
  return FindingsOf(OnNode(Words{"doctor", "--json"} + options));
}

Found KubeletNode::FixOnly(const testing::Matcher<const Found&>& expected,
                           const Words& options) const {
  const std::vector<Found> findings = Examine(options);
  EXPECT_THAT(findings, ElementsAre(expected));
  if (findings.empty()) return {};
  EXPECT_THAT(RunFix(findings[0]), Exits(0)) << findings[0].fix;
  return findings[0];
}

bool KubeletNode::CanaryIsIntact(const std::string& handle) {
  return ReadText(driver().DirectoryOf(handle) / kCanary) == handle;
}

}  // namespace csi_shim::test
