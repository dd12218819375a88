#include "benchmarks/rig/crowded_node.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <nlohmann/json.hpp>

#include "os/descriptor_io.h"
#include "os/system_disk.h"
#include "os/unix_socket.h"
#include "store/kubelet_layout.h"
#include "store/staging_record.h"
#include "support/expect.h"

namespace csi_shim::test {

CrowdedNode::CrowdedNode(bool is_kubelets, int volumes)
    : layout_(directory_ / "root"),
      driver_(directory_, BenchDriver::Mode::kMount),
      loop_driver_(
          ShimWords(directory_ / "storage", {"loop-driver", "--endpoint", LoopEndpoint()})),
      mounts_(driver_.Mounts(volumes)) {
  if (!Eventually([&] { return AcceptsConnections(directory_ / "loop.sock"); }))
    throw std::runtime_error(loop_driver_.err());
  if (is_kubelets) {
    LayOutAsKubelet();
    return;
  }
  const BenchDaemon daemon = StartDaemon();
  daemon.Apply(mounts_);
  for (const DesiredMount& mount : mounts_) {
    const std::string& handle = mount.request.volume.handle;
    const StringMap options = {
        {"driver", driver_.name()}, {"endpoint", driver_.endpoint()}, {"volume", handle}};
    Post("Create", nlohmann::json{{"Name", handle}, {"Opts", options}}.dump());
  }
}

void CrowdedNode::LayOutAsKubelet() const {
  nlohmann::json pods = nlohmann::json::array();
  nlohmann::json stored = nlohmann::json::array();
  for (std::size_t number = 0; number < mounts_.size(); ++number) {
    const VolumeId& volume = mounts_[number].request.volume;
    const std::string pod = fmt::format("pod-{}", number / 10);
    const AbsolutePath staging = layout_.StagingPath(Must(VolumeKey::Of(volume)));
    const PodUse use = FilesystemUse(layout_, pod, volume.handle);
    WriteText(RecordBeside(staging), EncodeStagingRecord(volume));
    MountTmpfs(staging);
    WriteText(use.record_file, EncodeStagingRecord(volume));
    BindMount(staging, use.target);
    if (number % 10 == 0) {
      pods.push_back({{"kind", "Pod"},
                      {"metadata", {{"name", pod}, {"namespace", "default"}, {"uid", pod}}},
                      {"status", {{"phase", "Running"}}}});
      pods.back()["spec"]["nodeName"] = "node";
    }
    pods.back()["spec"]["volumes"].push_back(
        {{"name", volume.handle}, {"persistentVolumeClaim", {{"claimName", volume.handle}}}});
    stored.push_back({{"kind", "PersistentVolume"},
                      {"metadata", {{"name", volume.handle}}},
                      {"spec",
                       {{"csi", {{"driver", volume.driver}, {"volumeHandle", volume.handle}}},
                        {"claimRef", {{"namespace", "default"}, {"name", volume.handle}}}}}});
  }
  WriteText(directory_ / "pods.json", nlohmann::json{{"items", pods}}.dump());
  WriteText(directory_ / "volumes.json", nlohmann::json{{"items", stored}}.dump());
  WriteText(directory_ / "pod.json", pods.front().dump());
  MakeDirectory(layout_.Plugins() / driver_.name());
  Must(SystemDisk().MakeLink(layout_.Plugins() / driver_.name() / "csi.sock",
                             driver_.socket().str()));
}

BenchDaemon CrowdedNode::StartDaemon() const {
  return BenchDaemon(root(), {"--volume-plugin", (directory_ / "plugin.sock").str()});
}

void CrowdedNode::Post(std::string_view call, std::string_view json) const {
  sockaddr_un address = {.sun_family = AF_UNIX};
  (directory_ / "plugin.sock").str().copy(address.sun_path, sizeof address.sun_path - 1);
  const UniqueFd link(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (connect(link.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0)
    throw std::runtime_error(OsError("reaching", "the plugin").message);
  Must(WriteAll(link.get(),
                fmt::format("POST /VolumeDriver.{} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{}", call,
                            json.size(), json),
                call));
  const std::string reply = Must(ReadToEnd(link.get(), SIZE_MAX, call));
  if (reply.find(" 200 ") != reply.find(' ')) throw std::runtime_error(reply);
}

}  // namespace csi_shim::test
