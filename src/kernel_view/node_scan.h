// Every mount and open file of the node, read once and indexed. That is slow, so it is shared.
#pragma once

#include <mutex>
#include <unordered_map>

#include "base/shared_run.h"
#include "kernel_view/foreign_index.h"
#include "kernel_view/kernel.h"

namespace csi_shim {

// Points into itself. Thread-safe.
class NodeScan {
 public:
  struct Files {
    std::string gap;
    std::unordered_multimap<int, const OpenFile*> by_mount;
    std::unordered_multimap<dev_t, const OpenFile*> by_block_device;
    // Those whose mount is in no table, as after a lazy unmount, by filesystem and by files_id.
    std::unordered_multimap<dev_t, const OpenFile*> detached;
    std::vector<const OpenFile*> of_kernel;
  };

  // `host` outlives it.
  NodeScan(const Host& host, std::shared_ptr<const MountIndex> ours, ForeignIndex foreign)
      : host_(host), ours_(std::move(ours)), foreign_(std::move(foreign)) {}
  static Result<std::shared_ptr<const NodeScan>> Take(const Kernel& kernel);

  const MountIndex& ours() const { return *ours_; }
  const ForeignIndex& foreign() const { return foreign_; }
  // Read when it is first asked for.
  const Files& files() const;

 private:
  const Host& host_;
  std::shared_ptr<const MountIndex> ours_;
  ForeignIndex foreign_;
  mutable std::once_flag has_files_;
  mutable std::vector<OpenFile> open_;
  mutable Files files_;
};

// Lets the threads that ask while one scan runs share the next. Thread-safe.
class NodeScanner {
 public:
  // One that began after this call did.
  Result<std::shared_ptr<const NodeScan>> Scan(const Kernel& kernel);

 private:
  SharedRun<Result<std::shared_ptr<const NodeScan>>> scans_;
};

}  // namespace csi_shim
