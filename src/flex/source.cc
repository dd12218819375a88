#include "flex/source.h"

#include <sys/utsname.h>

#include "base/text.h"
#include "model/identity.h"

namespace csi_shim::flex {

std::string DefaultNodeName() {
  utsname system = {};
  uname(&system);
  return ToLower(Trim(system.nodename));
}

Result<std::shared_ptr<Driver>> Source::FindDriver(const DriverQuery& query, const Call& call) {
  if (!IsFlexDriver(query.name)) return others_.FindDriver(query, call);
  return CSI_TRY(FindAdapter(query, call));
}

Result<std::shared_ptr<Attacher>> Source::FindAttacher(const DriverQuery& query, const Call& call) {
  if (!IsFlexDriver(query.name)) return others_.FindAttacher(query, call);
  const auto adapter = CSI_TRY(FindAdapter(query, call));
  // One capability stands for both attaching and staging.
  return adapter->traits().stages ? adapter : nullptr;
}

Result<std::shared_ptr<Provisioner>> Source::FindProvisioner(const DriverQuery& query,
                                                             const Call& call) {
  if (!IsFlexDriver(query.name)) return others_.FindProvisioner(query, call);
  return CSI_TRY(FindAdapter(query, call));
}

Result<std::shared_ptr<Adapter>> Source::FindAdapter(const DriverQuery& query, const Call& call) {
  CSI_TRY(CheckDriverName(query.name));
  if (query.asked != Endpoints()) {
    return Refused("{} is a FlexVolume driver, which has no socket", query.name)
        .WithHint("leave out the endpoint, and unset CSI_ENDPOINT");
  }
  std::optional<AbsolutePath> recorded;
  if (const auto path = AbsolutePath::Parse(query.recorded.node)) recorded = *path;
  auto executable = CSI_TRY(catalog_->Find(query.name, recorded, call));
  return std::make_shared<Adapter>(std::move(executable), machine_);
}

}  // namespace csi_shim::flex
