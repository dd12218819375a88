#include "cli/options.h"

#include "base/text.h"
#include "node/user_input.h"
#include "volume/options.h"

namespace csi_shim::cli {

Options GlobalOptions() {
  return {kRoot, kEndpoint, kDriver, kTimeout, kFlexDir, kJson, kIgnoreKubelet, kVerbose, kQuiet};
}

Options ControllerOptions() { return {kSecrets, kControllerSecrets, kControllerEndpoint}; }

Options VolumeUseOptions() {
  return Options{kFsType,     kMountFlag, kContext,  kPublishContext,
                 kAccessMode, kBlock,     kReadOnly, kFsGroup} +
         ControllerOptions() + Options{kNoAttach, kNoVerify, kDryRun};
}

Result<std::optional<StringMap>> ReadPairs(const Arguments& arguments, const Option& option) {
  if (!arguments.Has(option)) return std::nullopt;
  StringMap pairs;
  for (const std::string& pair : arguments.All(option)) {
    const std::size_t equals = pair.find('=');
    if (equals == 0 || equals == std::string::npos) return Usage("{} takes KEY=VALUE", option.name);
    const std::string value = pair.substr(equals + 1);
    const auto [entry, added] = pairs.emplace(pair.substr(0, equals), value);
    if (!added && entry->second != value) {
      return Usage("{} gives {} two values", option.name, Quoted(entry->first));
    }
  }
  return pairs;
}

Result<VolumeOptions> ReadVolumeOptions(const Arguments& arguments) {
  VolumeOptions options = {.fs_type = arguments.Find(kFsType),
                           .secrets_path = arguments.Find(kSecrets),
                           .controller_secrets_path = arguments.Find(kControllerSecrets)};
  if (arguments.Has(kBlock)) options.block = true;
  if (arguments.Has(kNoAttach)) options.attach = false;
  if (arguments.Has(kMountFlag)) options.mount_flags = arguments.All(kMountFlag);
  if (const auto mode = arguments.Find(kAccessMode))
    options.access_mode = CSI_TRY(ParseAccessMode(*mode));
  if (const auto group = arguments.Find(kFsGroup)) options.fs_group = CSI_TRY(ParseGroupId(*group));
  options.context = CSI_TRY(ReadPairs(arguments, kContext));
  options.publish_context = CSI_TRY(ReadPairs(arguments, kPublishContext));
  return Normalize(std::move(options));
}

TargetOptions ReadTargetOptions(const Arguments& arguments) {
  return {.read_only = arguments.Has(kReadOnly), .verify = !arguments.Has(kNoVerify)};
}

}  // namespace csi_shim::cli
