#include "cli/options.h"

#include <algorithm>

#include "base/text.h"
#include "library/user_input.h"

namespace csi_shim::cli {
namespace {

constexpr Option kSeal = {"--seal", "", "Seal a target that was mounted with --no-seal"};

Option AsOption(const VolumeOption& option) {
  const bool repeats =
      std::holds_alternative<VolumeOption::Member<StringMap>>(option.member) ||
      std::holds_alternative<VolumeOption::Member<std::vector<std::string>>>(option.member);
  return {option.flag, option.value, option.help, repeats ? kRepeated : kOptional,
          option.suggestions};
}

Option AsOption(const TargetOption& option) {
  return {option.flag, option.value, option.help, option.value == "K=V" ? kRepeated : kOptional};
}

template <typename T>
Result<void> ReadTyped(const Arguments& arguments, const Option& option, std::optional<T>& value) {
  if (!arguments.Has(option)) return {};
  if constexpr (std::is_same_v<T, bool>) {
    value = !option.name.starts_with("--no-");
  } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
    value = arguments.All(option);
  } else if constexpr (std::is_same_v<T, StringMap>) {
    value = CSI_TRY(ReadPairs(arguments, option));
  } else {
    CSI_TRY(ParseOption(arguments.Get(option), value));
  }
  return {};
}

}  // namespace

Options GlobalOptions() {
  return {kRoot,          kEndpoint, kDriver,  kTimeout, kFlexDir, kJson,
          kIgnoreKubelet, kEnter,    kPodLogs, kReveal,  kVerbose, kQuiet};
}

Option VolumeOptionNamed(std::string_view key) {
  return AsOption(*std::ranges::find(kVolumeOptions, key, &VolumeOption::key));
}

Options ControllerOptions() {
  return {VolumeOptionNamed("secrets"), VolumeOptionNamed("controllerSecrets"),
          kControllerEndpoint};
}

Options VolumeUseOptions() {
  Options options;
  for (const VolumeOption& option : kVolumeOptions) options.push_back(AsOption(option));
  for (const TargetOption& option : kTargetOptions) {
    if (option.value.empty()) options.push_back(AsOption(option));
  }
  return options + Options{kSeal, kControllerEndpoint, kDryRun};
}

Options PublishOptions() {
  Options options;
  for (const TargetOption& option : kTargetOptions) {
    if (!option.value.empty()) options.push_back(AsOption(option));
  }
  return VolumeUseOptions() + options;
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
  VolumeOptions options;
  CSI_TRY(ForEachOption(options, [&](const VolumeOption& option, auto& value) {
    return ReadTyped(arguments, AsOption(option), value);
  }));
  return Normalize(std::move(options));
}

Result<TargetOptions> ReadTargetOptions(const Arguments& arguments) {
  TargetOptions options;
  CSI_TRY(ForEachTargetOption(options, [&](const TargetOption& option, auto& value) {
    return ReadTyped(arguments, AsOption(option), value);
  }));
  if (arguments.Has(kSeal) && std::exchange(options.seal, true).has_value()) {
    return Usage("give either --seal or --no-seal");
  }
  return Normalize(std::move(options));
}

}  // namespace csi_shim::cli
