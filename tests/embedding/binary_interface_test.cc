// What a compiled program relies on. While the soname stays, so does every line of the file that is
// named after it.
#include <filesystem>

#include "base/text.h"
#include "csi_shim/node.h"
#include "support/checkout.h"

namespace csi_shim::test {
namespace {

// The bindings stop compiling when a member is added, even one that fits into padding.
#define LAYOUT(Type, ...)                                        \
  [] {                                                           \
    const Type whole = {};                                       \
    const auto& [__VA_ARGS__] = whole;                           \
    return LayoutOf(#Type " " #__VA_ARGS__, whole, __VA_ARGS__); \
  }()

std::string LayoutOf(std::string_view names, const auto& whole, const auto&... members) {
  const auto address = [](const auto& object) { return reinterpret_cast<std::uintptr_t>(&object); };
  const Words places = {fmt::format("{}+{}", address(members) - address(whole), sizeof members)...};
  return fmt::format("struct {}: {} in {}", names, Join(places, " "), sizeof whole);
}

#define VALUES(Type, ...)                                 \
  [] {                                                    \
    using enum Type;                                      \
    return ValuesOf(#Type " " #__VA_ARGS__, __VA_ARGS__); \
  }()

std::string ValuesOf(std::string_view names, auto... values) {
  return fmt::format("enum {}: {}", names,
                     Join(Words{std::to_string(static_cast<int>(values))...}, " "));
}

Words TypeFacts() {
  return {
      LAYOUT(Amounts, total, used, available),
      LAYOUT(Call, timeout, deadline, stop, on_progress),
      LAYOUT(CreatedVolume, volume, bytes, additions),
      LAYOUT(Endpoints, node, controller),
      LAYOUT(Error, code, message, hint, os_error, grpc_status, remedy),
      LAYOUT(ExpandOutcome, bytes, waits_for_stage, additions),
      LAYOUT(InUseReport, volumes, unidentified),
      LAYOUT(NodeOptions, root, drivers, flex_directory, listener, secrets, ignore_kubelet, owner,
             publish_secrets, log, additions),
      LAYOUT(Remedy, operation, option, volume, subject),
      LAYOUT(TargetInfo, path, owner, state, options, additions),
      LAYOUT(TargetOptions, read_only, verify, context, seal, publish_secrets_path, additions),
      LAYOUT(VolumeCondition, abnormal, message),
      LAYOUT(VolumeId, driver, handle),
      LAYOUT(VolumeInfo, volume, staging_path, attachment, stage, in_use, problem, options, targets,
             pending_bytes, additions),
      LAYOUT(VolumeOptions, block, fs_type, mount_flags, access_mode, fs_group, context,
             publish_context, attach, secrets_path, controller_secrets_path, additions),
      LAYOUT(VolumeStats, bytes, inodes, condition, additions),
      VALUES(AccessMode, kSingleNodeWriter, kSingleNodeReaderOnly, kMultiNodeReaderOnly,
             kMultiNodeSingleWriter, kMultiNodeMultiWriter, kSingleNodeSingleWriter,
             kSingleNodeMultiWriter, kReadWriteOnce, kReadWriteOncePod),
      VALUES(ErrorCode, kFailed, kUsage, kRefused, kRetry),
      VALUES(LogLevel, kDebug, kInfo, kWarning, kError, kOff),
      VALUES(SecretsUse, kStage, kPublish, kNodeExpand, kController),
      VALUES(StepState, kAbsent, kUncertain, kDone),
      VALUES(TargetState, kPending, kPublished, kUncertain, kLost, kReleased),
      fmt::format("sizes Node, Result<void>, Result<std::string>: {} {} {}", sizeof(Node),
                  sizeof(Result<void>), sizeof(Result<std::string>)),
  };
}

TEST(BinaryInterface, ChangesOnlyWithTheSoname) {
  Words facts = TypeFacts();
  const std::string symbols = RunToEnd({"env", "LC_ALL=C", "nm", "--dynamic", "--defined-only",
                                        "--just-symbols", LIBRARY_FILE})
                                  .out;
  for (const std::string_view symbol : Split(symbols, '\n')) {
    const bool is_ours = symbol.starts_with("_ZN8csi_shim") || symbol.starts_with("_ZNK8csi_shim");
    if (is_ours && symbol.find("4Impl") == std::string_view::npos) facts.emplace_back(symbol);
  }
  const std::string soname = std::filesystem::path(LIBRARY_FILE).filename();
  const std::string promised = ReadText(InCheckout("tests/embedding") / (soname + ".txt"));
  EXPECT_EQ(Join(facts, "\n") + "\n", promised)
      << "Add a new line to the file. If a line has changed or gone, raise SOVERSION.";
}

}  // namespace
}  // namespace csi_shim::test
