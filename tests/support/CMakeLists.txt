csi_shim_test_library(test_support csi_shim_os GTest::gmock nlohmann_json::nlohmann_json)
