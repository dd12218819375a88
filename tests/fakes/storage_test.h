#pragma once

#include <algorithm>
#include <optional>
#include <tuple>

#include "fakes/disk_driver.h"
#include "fakes/shim_test.h"

namespace csi_shim::test {

// A storage, and whether its driver stages.
using StorageCase = std::tuple<Storage, bool>;

inline std::string NameOfCase(const testing::TestParamInfo<StorageCase>& info) {
  return std::get<0>(info.param).name + (std::get<1>(info.param) ? "_staged" : "_unstaged");
}

// Those of the named storages that can run here.
inline auto CasesOf(const Words& names) {
  std::vector<Storage> storages = Storages();
  std::erase_if(storages, [&](const Storage& storage) {
    return std::ranges::count(names, storage.name) == 0;
  });
  return testing::Combine(testing::ValuesIn(storages), testing::Bool());
}

// The volume "a" of one storage, mounted at Target("a").
class StorageTest : public ShimTest, public testing::WithParamInterface<StorageCase> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_ROOT();
    disks_.emplace(sandbox(), "disks.example", stages());
    storage().is_raw ? WriteText(elsewhere_, "") : MakeDirectory(elsewhere_);
    Add("a");
  }

  static const Storage& storage() { return std::get<0>(GetParam()); }
  static bool stages() { return std::get<1>(GetParam()); }
  DiskDriver& disks() { return disks_.value(); }
  // A mount point that fits the storage.
  const AbsolutePath& elsewhere() const { return elsewhere_; }
  AbsolutePath Staging(const std::string& volume) {
    return layout().StagingPath(Must(VolumeKey::Of({disks().scripted().name(), volume})));
  }
  // The file that holds the label of the volume at `path`.
  static AbsolutePath LabelFile(const AbsolutePath& path) {
    return storage().is_raw ? path : path / kCanary;
  }

  // Makes a volume, and mounts it at the target of the same name.
  void Add(const std::string& volume) {
    disks().Create(volume, storage());
    ASSERT_THAT(Mount(volume, volume), Exits(0));
  }
  Words MountWords(const std::string& volume, std::string_view target) {
    const Words words = {"mount", volume, Target(target).str(), "--endpoint",
                         disks().scripted().endpoint()};
    return OnRoot(storage().is_raw ? words + Words{"--block"} : words);
  }
  ProgramResult Mount(const std::string& volume, std::string_view target) {
    return RunToEnd(MountWords(volume, target));
  }
  Words UmountWords(std::string_view target) const {
    return OnRoot({"umount", Target(target).str()});
  }
  ProgramResult Umount(std::string_view target) const { return RunToEnd(UmountWords(target)); }

  // The calls so far that would have cut a holder of the volume off.
  std::ptrdiff_t CutsOf(const std::string& volume) {
    return std::ranges::count_if(disks().scripted().Changes(volume), [](Rpc rpc) {
      return rpc == Rpc::kUnstage || rpc == Rpc::kDetach;
    });
  }

 private:
  AbsolutePath elsewhere_ = sandbox() / "elsewhere";
  std::optional<DiskDriver> disks_;
};

}  // namespace csi_shim::test
