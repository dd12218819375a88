#pragma once

#include <string>

#include "kube/api_client.h"

namespace csi_shim::kube {

// The Node object that stands for this host. Thread-safe.
class OwnNode {
 public:
  // With `registers` we create the Node and speak for it. Without, another agent does.
  OwnNode(ApiClient& api, std::string name, bool registers)
      : api_(api), name_(std::move(name)), registers_(registers) {}

  ApiClient& api() const { return api_; }
  const std::string& name() const { return name_; }
  bool registers() const { return registers_; }

  // From the server, never from a cache. kRefused if it should be ours and is not.
  Result<Json> Read(const Call& call) const;
  // Both fail with a conflict unless the Node is still as in `read`.
  Result<Json> Patch(const Json& read, Json patch, const Call& call) const;
  Result<Json> PatchStatus(const Json& read, Json patch, const Call& call) const;

  // Makes sure that it exists and that the controller attaches volumes to it, and if it is ours,
  // that it is Ready.
  Result<void> Establish(const Call& call) const;
  // Whether Establish would find nothing to do.
  bool IsEstablished(const Json& node) const;

  Result<void> RenewLease(const Json& node, const Call& call) const;

 private:
  std::string Path() const;
  Result<Json> Create(const Call& call) const;

  ApiClient& api_;
  const std::string name_;
  const bool registers_;
};

// The ownerReferences of an object that goes when `node` does.
Json OwnedBy(const Json& node);

}  // namespace csi_shim::kube
