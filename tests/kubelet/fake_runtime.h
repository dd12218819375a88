#pragma once

#include <memory>

#include "base/path.h"

namespace csi_shim::test {

// A container runtime that has every image, and starts nothing.
class FakeRuntime {
 public:
  explicit FakeRuntime(const AbsolutePath& socket);
  ~FakeRuntime();

 private:
  struct Server;
  std::unique_ptr<Server> server_;
};

}  // namespace csi_shim::test
