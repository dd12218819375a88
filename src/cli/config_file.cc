#include "cli/config_file.h"

#include <algorithm>

#include "base/document.h"
#include "base/text.h"
#include "cli/options.h"
#include "library/user_input.h"
#include "os/descriptor_io.h"

namespace csi_shim::cli {
namespace {

// "verbose" for "-v,--verbose".
std::string_view ConfigKeyOf(const Option& option) { return option.LongName().substr(2); }

Result<void> ApplySetting(const std::string& path, const DocumentNode& setting,
                          const Options& options, Arguments& arguments) {
  const auto option = std::ranges::find(options, setting.key, ConfigKeyOf);
  if (option == options.end() || option->name == kConfig.name) {
    std::vector<std::string_view> known;
    std::ranges::transform(options, std::back_inserter(known), ConfigKeyOf);
    const auto nearest = Nearest(setting.key, known);
    return Usage("unknown key {}", Quoted(setting.key))
        .WithHint(nearest ? fmt::format("did you mean {}?", *nearest)
                          : "the keys are the names in --help");
  }
  if (setting.kind != DocumentNode::Kind::kText) return Usage("{} needs one value", setting.key);
  const bool is_flag = option->IsFlag();
  const std::optional<bool> is_on = ParseBoolean(setting.text);
  if (is_flag && !is_on) return Usage("{} must be true or false", setting.key);
  CSI_TRY(CheckIsOneLine(setting));
  if (option->TakesPath()) CSI_TRY(CheckNeedsNoShell(setting.text));
  if (!arguments.Has(*option) && (!is_flag || is_on == true)) {
    arguments.SetFrom(fmt::format("{}: line {}: {}", path, setting.line, setting.key), *option,
                      setting.text);
  }
  return {};
}

Result<void> ApplySettings(const std::string& path, const Options& options, Arguments& arguments) {
  constexpr std::size_t kLargest = std::size_t{1} << 20U;
  const std::string bytes = CSI_TRY(ReadFile(path, kLargest));
  const DocumentNode document = CSI_TRY(ParseYamlOrJson(bytes));
  if (document.kind != DocumentNode::Kind::kMap && document.kind != DocumentNode::Kind::kNull) {
    return Usage("line {}: it must be a map, such as resync-period: 30s", document.line);
  }
  for (const DocumentNode& setting : document.children) {
    if (setting.key.starts_with("x-")) continue;
    const auto applied = ApplySetting(path, setting, options, arguments);
    if (!applied) return applied.error().While(fmt::format("line {}", setting.line));
  }
  return {};
}

}  // namespace

Result<void> ApplyConfigFile(const Command& command, Arguments& arguments) {
  const auto path = arguments.Find(kConfig);
  if (!path) return {};
  const auto applied = ApplySettings(*path, GlobalOptions() + command.options, arguments);
  if (!applied) return applied.error().While(*path).As(ErrorCode::kUsage);
  return {};
}

}  // namespace csi_shim::cli
