// The same promises on every storage in fakes/storages.cc, staged and not.
#include <fcntl.h>

#include "fakes/findings.h"
#include "fakes/storage_test.h"
#include "support/container.h"

namespace csi_shim::test {
namespace {

class Matrix : public StorageTest {
 protected:
  std::vector<Found> Findings() const { return FindingsOf(Shim({"doctor", "--json"})); }

  void ExpectDoctorToName(const std::string& holder) const {
    EXPECT_THAT(Findings(), Contains(testing::Field(&Found::message, HasSubstr(holder))));
  }

  // The holder is named, and nothing cuts it off.
  void ExpectHeldBy(const std::string& holder) {
    const ProgramResult result = Umount("a");
    EXPECT_NE(result.exit_code, 0);
    EXPECT_THAT(result.err, HasSubstr(holder));
    EXPECT_EQ(CutsOf("a"), 0);
    // To doctor, a volume that is still published is meant to be in use.
    if (LayersAt(Target("a")) == 0) ExpectDoctorToName(holder);
    EXPECT_THAT(Shim({"umount", Target("a").str(), "--force"}), Not(Exits(0)));
    EXPECT_THAT(Shim({"detach", "a"}), Not(Exits(0)));
    EXPECT_THAT(disks().scripted().Changes("a"), Not(Contains(Rpc::kDetach)));
    EXPECT_THAT(VolumesInUse(), Contains("a"));
  }

  void ExpectRelease(const std::string& volume) {
    // The kernel takes a namespace apart in the background.
    ProgramResult result;
    EXPECT_TRUE(Eventually([&] { return (result = Umount(volume)).exit_code == 0; },
                           std::chrono::seconds(20)))
        << result.err;
    EXPECT_FALSE(disks().scripted().IsAttached(volume));
    EXPECT_THAT(VolumesInUse(), Not(Contains(volume)));
  }

  static AbsolutePath DataFile(const AbsolutePath& path) {
    return storage().is_raw ? path : path / "data";
  }
  static bool Save(const AbsolutePath& path) {
    const UniqueFd file(open(DataFile(path).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
    return pwrite(file.get(), "saved", 5, DiskDriver::kLabelSize) == 5 && fsync(file.get()) == 0;
  }
  static bool HasSaved(const AbsolutePath& path) {
    std::string text(5, ' ');
    const UniqueFd file(open(DataFile(path).c_str(), O_RDONLY | O_CLOEXEC));
    return pread(file.get(), text.data(), text.size(), DiskDriver::kLabelSize) > 0 &&
           text == "saved";
  }
};

TEST_P(Matrix, LifeCycle) {
  Add("b");
  ASSERT_THAT(Mount("a", "again"), Exits(0));
  EXPECT_EQ(LabelAt(Target("again")), "a");
  EXPECT_TRUE(Save(Target("a")));
  EXPECT_THAT(Findings(), IsEmpty());
  EXPECT_THAT(Umount("a"), Exits(0));
  EXPECT_EQ(CutsOf("a"), 0);
  EXPECT_THAT(Umount("again"), Exits(0));
  EXPECT_THAT(VolumesInUse(), ElementsAre("b"));

  ASSERT_THAT(Mount("a", "a"), Exits(0));
  EXPECT_EQ(HasSaved(Target("a")), storage().keeps_data);
  EXPECT_FALSE(HasSaved(Target("b")));
  for (const char* volume : {"a", "b"}) EXPECT_THAT(Umount(volume), Exits(0));
  EXPECT_TRUE(Eventually([&] { return Leftovers().empty(); }))
      << testing::PrintToString(Leftovers());
}

TEST_P(Matrix, AContainersCopyHoldsItsVolumeAndNoOther) {
  Add("b");
  std::optional<Container> container;
  container.emplace(R"(mount --bind "$1" "$2")", Words{Target("a").str(), elsewhere().str()});
  ExpectHeldBy(container->Name());
  EXPECT_THAT(Umount("b"), Exits(0));
  EXPECT_TRUE(Save(container->Inside(elsewhere())));
  container.reset();
  ExpectRelease("a");
}

TEST_P(Matrix, AFileThatIsOpenInAnotherNamespaceHoldsIt) {
  std::optional<Container> container;
  container.emplace(R"(exec 3<"$1")", Words{LabelFile(Target("a")).str()});
  ExpectHeldBy(container->Name());
  container.reset();
  ExpectRelease("a");
}

TEST_P(Matrix, AFileThatIsOpenAfterALazyUnmountHoldsItsVolumeAndNoOther) {
  Add("b");
  ASSERT_THAT(Mount("b", "again"), Exits(0));
  const UniqueFd anothers(open(LabelFile(Target("again")).c_str(), O_RDONLY | O_CLOEXEC));
  Unmount(Target("again"));
  UniqueFd file(open(LabelFile(Target("a")).c_str(), O_RDONLY | O_CLOEXEC));
  Unmount(Target("a"));
  ExpectHeldBy(fmt::format("process {} ", getpid()));
  file.Reset();
  ExpectRelease("a");
}

TEST_P(Matrix, AContainerHoldsItAfterAllOfOurMountsAreLost) {
  std::optional<Container> container;
  container.emplace(R"(mount --bind "$1" "$2")", Words{Target("a").str(), elsewhere().str()});
  Unmount(Target("a"));
  if (LayersAt(Staging("a")) > 0) Unmount(Staging("a"));
  ExpectHeldBy(container->Name());
  container.reset();
  ExpectRelease("a");
}

TEST_P(Matrix, AStrangersBindHoldsIt) {
  BindMount(Target("a"), elsewhere());
  ExpectDoctorToName(elsewhere().str());
  ExpectHeldBy(elsewhere().str());
  Unmount(elsewhere());
  ExpectRelease("a");
}

TEST_P(Matrix, AStrangersMountIsNotTakenForIt) {
  WriteText(LabelFile(elsewhere()), "stranger");
  BindMount(elsewhere(), Target("a"));
  EXPECT_THAT(Mount("a", "a"), Exits(3));
  EXPECT_THAT(Umount("a"), Exits(3));
  EXPECT_EQ(LabelAt(Target("a")), "stranger");
  Unmount(Target("a"));
  ExpectRelease("a");
}

TEST_P(Matrix, AnotherVolumesMountIsNotTakenForIt) {
  Add("b");
  Unmount(Target("a"));
  BindMount(Target("b"), Target("a"));
  EXPECT_THAT(Mount("a", "a"), Exits(3));
  EXPECT_THAT(Umount("a"), Exits(3));
  EXPECT_EQ(LabelAt(Target("a")), "b");
  Unmount(Target("a"));
  EXPECT_THAT(Mount("a", "a"), Exits(0));
  EXPECT_EQ(LabelAt(Target("a")), "a");
  for (const char* volume : {"a", "b"}) ExpectRelease(volume);
}

TEST_P(Matrix, ItComesBackAfterAReboot) {
  ASSERT_TRUE(Save(Target("a")));
  disks().DetachAll();
  sandbox().Reboot();
  EXPECT_FALSE(Save(Target("a")));
  ASSERT_THAT(Mount("a", "a"), Exits(0));
  EXPECT_EQ(LabelAt(Target("a")), "a");
  EXPECT_EQ(HasSaved(Target("a")), storage().keeps_data);
  ExpectRelease("a");
}

INSTANTIATE_TEST_SUITE_P(On, Matrix,
                         testing::Combine(testing::ValuesIn(Storages()), testing::Bool()),
                         NameOfCase);

using Failing = Matrix;

TEST_P(Failing, ADeadOrHungBackendIsReportedAndStallsNoOtherVolume) {
  ASSERT_EQ(disks().RunScript("a", storage().fail, Target("a")).message, "");
  EXPECT_THAT(Findings(), Contains(testing::Field(&Found::severity, "error")));
  EXPECT_THAT(VolumesInUse(), ElementsAre("a"));
  EXPECT_THAT(ShimOnDriver({"mount", "other", Target("other").str()}), Exits(0));
  EXPECT_THAT(Umount("other"), Exits(0));
  EXPECT_EQ(disks().RunScript("a", storage().recover).message, "");
  ExpectRelease("a");
}

std::vector<Storage> StoragesThatCanFail() {
  std::vector<Storage> storages = Storages();
  std::erase_if(storages, [](const Storage& storage) { return storage.fail.empty(); });
  return storages;
}

INSTANTIATE_TEST_SUITE_P(On, Failing,
                         testing::Combine(testing::ValuesIn(StoragesThatCanFail()),
                                          testing::Bool()),
                         NameOfCase);

}  // namespace
}  // namespace csi_shim::test
