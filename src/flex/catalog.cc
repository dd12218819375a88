#include "flex/catalog.h"

#include <future>

namespace csi_shim::flex {

Loaded OnDemandCatalog::Find(const std::string& name, const std::optional<AbsolutePath>& recorded,
                             const Call& call) {
  const AbsolutePath usual = recorded ? recorded->Parent().Parent() : KubeletsDirectory();
  return Load(Installation::Of(directory_.value_or(usual), name), call);
}

Result<std::vector<CatalogEntry>> OnDemandCatalog::List(const Call& call) {
  auto installations = CSI_TRY(ListInstallations(directory_.value_or(KubeletsDirectory())));
  std::erase_if(installations, [](const Installation& one) { return !one.IsPresent(); });
  const Call quiet = {.timeout = call.timeout, .deadline = call.deadline, .stop = call.stop};
  std::vector<std::future<CatalogEntry>> loading;
  loading.reserve(installations.size());
  for (const Installation& one : installations) {
    loading.push_back(
        std::async(std::launch::async, [&] { return CatalogEntry{one, Load(one, quiet)}; }));
  }
  std::vector<CatalogEntry> entries;
  entries.reserve(loading.size());
  for (auto& entry : loading) entries.push_back(entry.get());
  return entries;
}

Loaded OnDemandCatalog::Load(const Installation& installation, const Call& call) {
  CSI_TRY(installation.CheckMayRun());
  MutexLock lock(mutex_);
  SharedFetch<Stamped>& kept = by_home_[installation.home()];
  lock.unlock();

  const std::string stamp = installation.ExecutableStamp();
  const auto init = [&]() -> Result<Stamped> {
    auto executable = CSI_TRY(Executable::Init(installation, call));
    return Stamped{stamp, std::move(executable)};
  };
  const auto is_current = [&](const Stamped& earlier) { return earlier.stamp == stamp; };
  return CSI_TRY(kept.Get(call, init, is_current)).executable;
}

}  // namespace csi_shim::flex
