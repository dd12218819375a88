#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "discovery/registrar_client.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace csi_shim {
class SocketServer;
}  // namespace csi_shim

namespace csi_shim::test {

PluginInfo CsiPlugin(const std::string& name, const std::string& endpoint = "");

// A plugin's registration socket, and what it has been told.
class FakeRegistrar {
 public:
  FakeRegistrar(const AbsolutePath& socket, const PluginInfo& info);
  ~FakeRegistrar();

  // "registered", or the reason of a refusal, for each notification.
  std::vector<std::string> verdicts() const;
  int questions() const { return questions_; }

 private:
  class Service;

  mutable std::mutex mutex_;
  std::vector<std::string> verdicts_;  // Guarded by mutex_.
  std::atomic<int> questions_ = 0;
  std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<SocketServer> server_;
};

// A socket that is bound but does not listen. Closing it leaves a dead socket file.
UniqueFd BindSocket(const AbsolutePath& path);
// A socket that takes connections and never answers.
UniqueFd HungSocket(const AbsolutePath& path);

}  // namespace csi_shim::test
