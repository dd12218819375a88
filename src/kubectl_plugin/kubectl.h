// The user's kubectl, which is our only way to the cluster.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/time.h"
#include "kube/json.h"

namespace csi_shim::kubectl_plugin {

using kube::At;
using kube::Json;
using kube::ListAt;
using kube::TextAt;
using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second);

// From now on Ctrl-C, SIGTERM and SIGHUP fail every wait, so that destructors put things back.
void CatchInterrupts();

// Polls until `is_done`. Past `limit` the error says that we were waiting for `what`.
Result<void> Await(std::string_view what, Duration limit,
                   const std::function<Result<bool>()>& is_done);

struct Reply {
  int exit_code = 0;
  std::string out;
  std::string err;

  // What it said on failing. kRefused if the cluster would say the same again.
  Error AsError() const;
};

// Thread-safe.
class Kubectl {
 public:
  // `connection` is options such as --context.
  explicit Kubectl(Words connection) : connection_(std::move(connection)) {}

  // Fails only if kubectl does not run to its end.
  Result<Reply> Run(const Words& words, std::string_view input = "") const;
  // These fail with it. An object that does not exist is null.
  Result<std::string> Do(const Words& words, std::string_view input = "") const;
  Result<Json> Get(const Words& words) const;
  // Puts something back, also after an interrupt. On failure it prints the command to run by hand.
  bool Undo(const Words& words) const;

 private:
  Result<Reply> Spawn(const Words& words, std::string_view input, bool is_undo) const;

  Words connection_;
};

std::string ShellLine(const Words& words);

}  // namespace csi_shim::kubectl_plugin
