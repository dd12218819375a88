#pragma once

#include "csi_shim/node.h"
#include "fakes/shim_test.h"

namespace csi_shim::test {

class HookedListener final : public InUseListener {
 public:
  Result<void> OnInUse(const VolumeId& volume) override { return on_in_use(volume); }
  void OnFree(const VolumeId& volume) override { on_free(volume); }

  std::function<Result<void>(const VolumeId&)> on_in_use = [](const VolumeId&) {
    return Result<void>();
  };
  std::function<void(const VolumeId&)> on_free = [](const VolumeId&) {};
};

class Library : public ShimTest {
 protected:
  Node Open(NodeOptions options = {}) {
    options.root = root().str();
    options.drivers[driver().name()] = {driver().endpoint()};
    options.listener = listener_;
    return Must(Node::Open(options));
  }

  HookedListener& listener() { return *listener_; }
  VolumeId Id(const std::string& handle) { return {driver().name(), handle}; }

 private:
  std::shared_ptr<HookedListener> listener_ = std::make_shared<HookedListener>();
};

}  // namespace csi_shim::test
