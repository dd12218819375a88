// Which FlexVolume drivers there are, and getting one that is ready to run.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "base/shared_fetch.h"
#include "flex/executable.h"

namespace csi_shim::flex {

// A driver, or why it is not ready.
using Loaded = Result<std::shared_ptr<Executable>>;

struct CatalogEntry {
  Installation installation;
  Loaded loaded;
};

// Thread-safe.
class Catalog {
 public:
  virtual ~Catalog() = default;

  // `recorded` is the executable that the volume was last used with, if any.
  virtual Loaded Find(const std::string& name, const std::optional<AbsolutePath>& recorded,
                      const Call& call) = 0;
  // Every driver whose executable is present, in order.
  virtual Result<std::vector<CatalogEntry>> List(const Call& call) = 0;
};

// For commands and the library: runs `init` when a driver is first needed, and again when it is
// needed after a change.
class OnDemandCatalog final : public Catalog {
 public:
  // With no directory, a volume stays with its recorded driver, and others are in kubelet's.
  explicit OnDemandCatalog(std::optional<AbsolutePath> directory)
      : directory_(std::move(directory)) {}

  Loaded Find(const std::string& name, const std::optional<AbsolutePath>& recorded,
              const Call& call) override;
  Result<std::vector<CatalogEntry>> List(const Call& call) override;

 private:
  struct Stamped {
    std::string stamp;
    std::shared_ptr<Executable> executable;
  };

  Loaded Load(const Installation& installation, const Call& call);

  const std::optional<AbsolutePath> directory_;
  Mutex mutex_;
  std::map<AbsolutePath, SharedFetch<Stamped>> by_home_
      CSI_GUARDED_BY(mutex_);  // It never shrinks.
};

}  // namespace csi_shim::flex
