// What the specification asks of the caller: topology, capabilities, readiness and names.
#include "commands/command_test.h"

namespace csi_shim::test {
namespace {

using CallerDuties = CommandTest;

TEST_F(CallerDuties, CreateAsksForThisNodesTopologyUnlessToldAnother) {
  const StringMap here = {{"example.com/zone", "a"}, {"example.com/rack", "7"}};
  StartDriver({.topology = here});
  ASSERT_THAT(ShimOnDriver({"create", "near"}), Exits(0));
  EXPECT_EQ(driver().Calls(kCreate).back().requisite, here);
  EXPECT_EQ(driver().Calls(kCreate).back().preferred, here);
  ASSERT_THAT(ShimOnDriver({"create", "wide", "--topology", "example.com/ZONE=a"}), Exits(0));
  ASSERT_THAT(ShimOnDriver({"create", "far", "--topology", "example.com/zone=b"}), Exits(0));
  EXPECT_THAT(Mount("near", "near"), Exits(0));
  EXPECT_THAT(Mount("wide", "wide"), Exits(0));

  NewChanges();
  EXPECT_THAT(Mount("far", "far"), AllOf(ExitsSaying(3, "zone=b"), ExitsSaying(3, "zone=a")));
  EXPECT_THAT(Stage("far"), ExitsSaying(3, "topology"));
  EXPECT_THAT(Shim({"attach", "far"}), ExitsSaying(3, "topology"));
  EXPECT_THAT(NewChanges(), IsEmpty());
  EXPECT_THAT(Shim({"delete", "far"}), Exits(0));
}

TEST_F(CallerDuties, ADriverWithNoTopologyIsSentNone) {
  EXPECT_THAT(ShimOnDriver({"create", "vol", "--topology", "zone=a"}),
              ExitsSaying(2, "no topology"));
  EXPECT_THAT(NewChanges(), IsEmpty());
}

TEST_F(CallerDuties, ASeparateControllerGetsTheTopologyOfTheNodesSocket) {
  StartDriver({.has_controller = false, .topology = {{"zone", "a"}}});
  const ScriptedDriver controller(sandbox() / "c.sock", sandbox() / "storage",
                                  {.has_node = false, .topology = {{"zone", "never-asked"}}});
  const Words create = {"create", "vol", "--controller-endpoint", controller.endpoint()};
  const ProgramResult with_no_node = Shim(create);
  EXPECT_THAT(with_no_node, ExitsSaying(4, "(--topology)"));
  EXPECT_THAT(Shim(create + Words{"--topology", "zone=a"}), Exits(0));
  ASSERT_THAT(ShimOnDriver(create), Exits(0));
  EXPECT_EQ(controller.Calls(kCreate).back().preferred, driver().setup().topology);
}

TEST_F(CallerDuties, AControllerWithNoNodeServiceCreatesExpandsAndDeletes) {
  StartDriver({.has_controller = false});
  const ScriptedDriver controller(sandbox() / "c.sock", sandbox() / "storage", {.has_node = false});
  for (const char* option : {"--endpoint", "--controller-endpoint"}) {
    ASSERT_THAT(Shim({"create", "vol", option, controller.endpoint()}), Exits(0));
    EXPECT_THAT(Shim({"delete", "vol"}), ExitsSaying(0, "deleted"));
    EXPECT_THAT(Shim({"delete", "foreign", option, controller.endpoint()}),
                ExitsSaying(0, "deleted"));
  }
  EXPECT_EQ(controller.Count(kDelete), 4);

  ASSERT_THAT(Shim({"create", "vol", "--endpoint", controller.endpoint()}), Exits(0));
  EXPECT_THAT(Shim({"expand", "vol", "--size", "2Gi"}), ExitsSaying(0, "at the next stage"));
  ASSERT_THAT(Mount("vol", "a"), Exits(0));
  EXPECT_TRUE(controller.IsAttached("vol"));
  EXPECT_THAT(NewChanges(), ElementsAre(kStage, kNodeExpand, kPublish));
}

TEST_F(CallerDuties, EachServiceGetsAnAccessModeThatItKnows) {
  using enum AccessMode;
  for (const bool of_node : {true, false}) {
    StartDriver({.has_multi_writer = of_node, .controller_has_multi_writer = !of_node});
    ASSERT_THAT(ShimOnDriver({"create", "vol"}), Exits(0));
    ASSERT_THAT(Mount("vol", "a"), Exits(0));
    ASSERT_THAT(Shim({"expand", "vol", "--size", "1Gi"}), Exits(0));
    for (const Rpc rpc : {kCreate, kAttach, kControllerExpand}) {
      EXPECT_EQ(driver().Calls(rpc).at(0).access_mode,
                of_node ? kSingleNodeWriter : kSingleNodeMultiWriter);
    }
    for (const Rpc rpc : {kStage, kPublish, kNodeExpand}) {
      EXPECT_EQ(driver().Calls(rpc).at(0).access_mode,
                of_node ? kSingleNodeMultiWriter : kSingleNodeWriter);
    }
    ASSERT_THAT(Umount("a"), Exits(0));
  }
  StartDriver({.has_multi_writer = true});
  ASSERT_THAT(Mount("named", "a", {"--access-mode", "SINGLE_NODE_SINGLE_WRITER"}), Exits(0));
  EXPECT_EQ(driver().Calls(kAttach).at(0).access_mode, kSingleNodeWriter);
}

TEST_F(CallerDuties, ADriverThatIsNotReadyIsWaitedFor) {
  StartDriver({.probes_until_ready = 1'000'000});
  EXPECT_THAT(Mount("vol", "a", {"--timeout", "3s"}), ExitsSaying(4, "not ready"));
  EXPECT_THAT(ShimOnDriver({"create", "vol", "--timeout", "3s"}), ExitsSaying(4, "not ready"));
  EXPECT_THAT(NewChanges(), IsEmpty());

  StartDriver({.probes_until_ready = 3});
  driver().Next(kAttach, Before([&](const DriverCall&) { EXPECT_EQ(driver().Count(kProbe), 4); }));
  EXPECT_THAT(Mount("vol", "a"), Exits(0));
  driver().Always(kProbe, Fail(Code::kFailedPrecondition));
  EXPECT_THAT(Umount("a"), Exits(0));
}

TEST_F(CallerDuties, ANameThatTheSpecificationBansIsNotSent) {
  for (const std::string& name : {std::string("bell\a"), std::string(129, 'n')}) {
    EXPECT_THAT(ShimOnDriver({"create", name}), ExitsSaying(2, "CSI allows"));
  }
  EXPECT_THAT(NewChanges(), IsEmpty());
  EXPECT_THAT(ShimOnDriver({"create", "a tab\tand ü"}), Exits(0));
}

}  // namespace
}  // namespace csi_shim::test
