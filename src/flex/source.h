#pragma once

#include <memory>
#include <string>

#include "flex/adapter.h"
#include "flex/catalog.h"

namespace csi_shim::flex {

// What kubelet calls a node that is given no name: its host name, in lower case.
std::string DefaultNodeName();

// Finds the drivers that are named vendor/name in a catalog, and leaves the rest to `others`.
class Source final : public DriverSource {
 public:
  Source(std::shared_ptr<Catalog> catalog, Machine machine, DriverSource& others)
      : catalog_(std::move(catalog)), machine_(std::move(machine)), others_(others) {}

  Catalog& catalog() const { return *catalog_; }
  const std::string& node_name() const { return machine_.node_name; }

  Result<std::shared_ptr<Driver>> FindDriver(const DriverQuery& query, const Call& call) override;
  Result<std::shared_ptr<Attacher>> FindAttacher(const DriverQuery& query,
                                                 const Call& call) override;
  Result<std::shared_ptr<Provisioner>> FindProvisioner(const DriverQuery& query,
                                                       const Call& call) override;

 private:
  Result<std::shared_ptr<Adapter>> FindAdapter(const DriverQuery& query, const Call& call);

  std::shared_ptr<Catalog> catalog_;
  Machine machine_;
  DriverSource& others_;
};

}  // namespace csi_shim::flex
