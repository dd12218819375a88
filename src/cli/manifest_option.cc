#include "cli/manifest_option.h"

#include <sys/stat.h>

#include "base/log.h"
#include "base/text.h"
#include "cli/options.h"
#include "kube/manifest.h"
#include "model/identity.h"
#include "model/options.h"
#include "os/descriptor_io.h"
#include "os/resolve_path.h"
#include "store/manifest_file.h"

namespace csi_shim::cli {
namespace {

template <typename T>
void AddUnlessTyped(Arguments& arguments, std::string_view flag, const T& value) {
  std::vector<std::string> words = arguments.All({flag});
  if constexpr (std::is_same_v<T, StringMap>) {
    for (const auto& [key, text] : value) {
      const std::string start = key + "=";
      if (std::ranges::none_of(words,
                               [&](const std::string& word) { return word.starts_with(start); }))
        words.push_back(start + text);
    }
  } else if (!words.empty()) {
    return;
  } else if constexpr (std::is_same_v<T, bool>) {
    if (value != flag.starts_with("--no-")) words = {"true"};
  } else if constexpr (std::is_same_v<T, AccessMode>) {
    words = {std::string(NameOf(value))};
  } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
    words = value;
  } else {
    words = {fmt::to_string(value)};
  }
  arguments.Set(flag, words);
}

Result<kube::Translation> Translate(const std::string& file, const Arguments& arguments) {
  kube::Manifest manifest = {CSI_TRY(
      ParseManifest(CSI_TRY(ReadFile(file == "-" ? "/dev/stdin" : file, kLargestManifest))))};
  if (!arguments.Has(VolumeOptionNamed("secrets")))
    manifest.path = CSI_TRY(MakeAbsolute(file)).str();
  kube::Translation said =
      CSI_TRY(arguments.Has(kVolume) ? TranslateVolume(manifest, arguments.Get(kVolume))
                                     : TranslateClass(manifest, arguments.Get(kNewName)));
  struct stat status = {};
  const bool names_secrets = said.options.secrets_path || said.options.controller_secrets_path ||
                             said.target_options.publish_secrets_path;
  if (names_secrets && (stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)))
    return Usage("its Secrets are needed again later, and it cannot be read again")
        .WithHint("save it to a file");
  if (arguments.Has(kDriver) && FullDriverName(arguments.Get(kDriver)) != said.volume.driver)
    return Usage("it is for the driver {}, and not {}", said.volume.driver,
                 Quoted(arguments.Get(kDriver)));
  if (!said.data_source.empty() && !arguments.Has(kFrom) && !arguments.Has(kFromSnapshot)) {
    return Usage("its claim is to be a copy of {}, an object of the cluster",
                 Quoted(said.data_source))
        .WithHint("name the source with --from or --from-snapshot");
  }
  return said;
}

}  // namespace

Result<void> ApplyManifest(const Command& command, Arguments& arguments) {
  const auto file = arguments.Find(kManifest);
  if (!file) return {};
  ConfigureLogging(arguments.Has(kQuiet) ? LogLevel::kError : LogLevel::kInfo, LogFormat::kBrief);
  const auto said = Translate(*file, arguments);
  if (!said) return said.error().While(Printable(*file)).As(ErrorCode::kUsage);
  for (const std::string& field : said->unhonoured) Log(LogLevel::kWarning, "{}: {}", *file, field);

  const auto add = [&](const auto& option, const auto& value) {
    if (value && std::ranges::count(command.options, option.flag, &Option::name) > 0)
      AddUnlessTyped(arguments, option.flag, *value);
    return Result<void>();
  };
  CSI_TRY(ForEachOption(said->options, add));
  CSI_TRY(ForEachTargetOption(said->target_options, add));
  AddUnlessTyped(arguments, kDriver.name, said->volume.driver);
  AddUnlessTyped(arguments, kParameter.name, said->storage.parameters);
  AddUnlessTyped(arguments, kTopology.name, said->storage.topology);
  AddUnlessTyped(arguments, kSnapshotParameter.name, said->snapshot_parameters);
  if (said->storage.bytes) AddUnlessTyped(arguments, kFirstSize.name, *said->storage.bytes);
  // In the one spelling that no other volume's name can be taken for.
  if (arguments.Has(kVolume)) arguments.Set(kVolume.name, {UniqueName(said->volume)});
  return {};
}

}  // namespace csi_shim::cli
