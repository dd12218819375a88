#pragma once

#include <deque>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/unique_fd.h"
#include "kube/kubeconfig.h"

namespace csi_shim::test {

// An HTTP server on a private network that gives prepared replies in order, for what a real API
// server cannot be made to say on cue. A request waits until there is a reply for it.
class ScriptedServer {
 public:
  ScriptedServer();

  static kube::ClusterConfig Config() { return {.server = "http://127.0.0.1:8080"}; }

  // `headers` are whole lines.
  void Reply(int status, const std::string& body, const std::string& headers = "");
  // The method, the path and the body of the request with that index, once it has come.
  std::string Request(std::size_t index);

 private:
  void Serve(std::stop_token stop);
  void Answer(int connection, std::stop_token stop);

  UniqueFd listener_;
  std::mutex mutex_;
  std::deque<std::string> replies_;    // Guarded by mutex_.
  std::vector<std::string> requests_;  // Guarded by mutex_.
  std::jthread thread_;
};

}  // namespace csi_shim::test
