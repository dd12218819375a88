// One check for each thing that we parse ourselves. Each takes any bytes, and throws if the parser
// breaks one of its properties on them.
#pragma once

#include <array>
#include <string_view>

namespace csi_shim::test {

void CheckDocument(std::string_view input);
void CheckFlexReply(std::string_view input);
void CheckKubeconfig(std::string_view input);
void CheckManifest(std::string_view input);
void CheckMountsFile(std::string_view input);
void CheckObjects(std::string_view input);
void CheckPluginRequest(std::string_view input);
void CheckRecords(std::string_view input);
void CheckSecrets(std::string_view input);
void CheckUnits(std::string_view input);
void CheckWatchStream(std::string_view input);
void CheckWire(std::string_view input);

struct FuzzTarget {
  std::string_view name;  // Also that of its folder in corpus/.
  void (*check)(std::string_view input);
};

inline constexpr auto kFuzzTargets = std::to_array<FuzzTarget>({
    {"document", CheckDocument},
    {"flex_reply", CheckFlexReply},
    {"kubeconfig", CheckKubeconfig},
    {"manifest", CheckManifest},
    {"mounts_file", CheckMountsFile},
    {"objects", CheckObjects},
    {"plugin_request", CheckPluginRequest},
    {"records", CheckRecords},
    {"secrets", CheckSecrets},
    {"units", CheckUnits},
    {"watch_stream", CheckWatchStream},
    {"wire", CheckWire},
});

}  // namespace csi_shim::test
