# Read by ctest, once it has discovered the tests.

# One program runs every check on three kinds of volume, and keeps a core busy. With a share of
# one, under the sanitizers, it takes so long that it passes for hung.
set_tests_properties(ConformanceCommand.TheBuiltInDriverPassesOnLoopDevices
  PROPERTIES RUN_SERIAL ON)
