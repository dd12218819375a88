#include <getopt.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>

#include "base/text.h"
#include "base/units.h"
#include "base/version.h"
#include "kubectl_plugin/commands.h"

namespace csi_shim::kubectl_plugin {
namespace {

constexpr std::string_view kUsageText = R"(Finds why a pod's volume is stuck, and mends it.

Usage: kubectl csi-shim COMMAND [OPTION...]

  why pod/NAME | pvc/NAME | pv/NAME   The one cause, and its fix. Exits 1 if there is one
  heal pod/NAME [--dry-run] [--yes]   Show the steps, ask, carry them out, and check the result
  doctor [--node NAME]                Every node, with a row for each sick volume
  df [--node NAME]                    How full each claim is, in every namespace or that of -n
  run NODE -- WORD...                 csi-shim on that node, with the objects as its input

  -n, --namespace NAME, --context NAME, --kubeconfig FILE   As kubectl's
  --image IMAGE            Ours, as the nodes know it [$CSI_SHIM_IMAGE, or {}]
  --helper-namespace NAME  Where its privileged pod runs [kube-system]
  --mute KIND[:DRIVER]     Leave out such findings
  --timeout TIME           For each wait [5m]
  --json                   Print one JSON document
)";

constexpr int kLongOnly = 1;
constexpr auto kOptions =
    std::to_array<option>({{"namespace", required_argument, nullptr, 'n'},
                           {"help", no_argument, nullptr, 'h'},
                           {"yes", no_argument, nullptr, 'y'},
                           {"context", required_argument, nullptr, kLongOnly},
                           {"kubeconfig", required_argument, nullptr, kLongOnly},
                           {"image", required_argument, nullptr, kLongOnly},
                           {"helper-namespace", required_argument, nullptr, kLongOnly},
                           {"mute", required_argument, nullptr, kLongOnly},
                           {"node", required_argument, nullptr, kLongOnly},
                           {"timeout", required_argument, nullptr, kLongOnly},
                           {"json", no_argument, nullptr, kLongOnly},
                           {"dry-run", no_argument, nullptr, kLongOnly},
                           {"version", no_argument, nullptr, kLongOnly},
                           {}});

struct CommandLine {
  std::multimap<std::string, std::string> options;
  Words operands;

  bool Has(const std::string& name) const { return options.contains(name); }
  std::string Get(const std::string& name, const std::string& fallback = "") const {
    return Has(name) ? std::prev(options.upper_bound(name))->second : fallback;
  }
};

std::string DefaultImage() { return fmt::format("localhost/csi-shim:{}", Version()); }

Result<CommandLine> Parse(int argc, char** argv) {
  CommandLine line;
  opterr = 0;
  int index = 0;
  for (int letter = 0; (letter = getopt_long(argc, argv, "n:hy", kOptions.data(), &index)) != -1;) {
    if (letter == '?')
      return Usage("{} is no option, or lacks its value", Quoted(argv[optind - 1]));
    const option& found = letter == kLongOnly ? kOptions.at(index)
                                              : *std::ranges::find(kOptions, letter, &option::val);
    const bool takes_value = found.has_arg == required_argument;
    // As from an unset shell variable, which must not mean the default cluster.
    if (takes_value && *optarg == '\0') return Usage("--{} is empty", found.name);
    line.options.emplace(found.name, takes_value ? optarg : "");
  }
  line.operands.assign(argv + optind, argv + argc);
  return line;
}

Result<Settings> SettingsOf(const CommandLine& line) {
  Settings settings;
  Words connection;
  for (const auto& [name, value] : line.options) {
    const std::string word = fmt::format("--{}={}", name, value);
    const bool connects = name == "context" || name == "kubeconfig";
    if (connects) connection.push_back(word);
    if (name == "mute") settings.mutes.push_back(word);
    if (connects || name == "mute" || name == "image" || name == "helper-namespace")
      settings.carried.push_back(word);
  }
  settings.kubectl = Kubectl(connection);
  const char* image = std::getenv("CSI_SHIM_IMAGE");
  settings.image = line.Get("image", image != nullptr && *image != '\0' ? image : DefaultImage());
  settings.helper_space = line.Get("helper-namespace", settings.helper_space);
  settings.node = line.Get("node");
  if (line.Has("timeout")) settings.timeout = CSI_TRY(ParseDuration(line.Get("timeout")));
  settings.wants_json = line.Has("json");
  settings.is_dry_run = line.Has("dry-run");
  settings.is_confirmed = line.Has("yes");
  settings.space = line.Get("namespace");
  if (settings.space.empty()) {
    const auto of_context =
        settings.kubectl.Do({"config", "view", "--minify", "--output=jsonpath={..namespace}"});
    settings.space = of_context && !of_context->empty() ? *of_context : "default";
  }
  return settings;
}

// The kind's short name, and the object's. They come as kubectl takes them, and a name alone is a
// pod's.
Result<std::pair<std::string, std::string>> ObjectOf(const Words& operands) {
  const std::string text = Join(operands, "/");
  const auto parts = Split(text, '/');
  std::string kind = parts.size() == 1 ? "pod" : ToLower(parts.front());
  if (kind.ends_with('s')) kind.pop_back();
  const StringMap kinds = {{"pod", "pod"}, {"po", "pod"},
                           {"pvc", "pvc"}, {"persistentvolumeclaim", "pvc"},
                           {"pv", "pv"},   {"persistentvolume", "pv"}};
  if (parts.size() > 2 || parts.back().empty() || !kinds.contains(kind))
    return Usage("{} is not pod/NAME, pvc/NAME or pv/NAME", Quoted(text));
  return std::pair(kinds.at(kind), std::string(parts.back()));
}

Result<int> Dispatch(const CommandLine& line) {
  if (line.Has("version") || line.Has("help") || line.operands.empty()) {
    fmt::print("{}", line.Has("version") ? fmt::format("kubectl-csi_shim {}\n", Version())
                                         : fmt::format(kUsageText, DefaultImage()));
    return line.Has("version") || line.Has("help") ? 0 : static_cast<int>(ErrorCode::kUsage);
  }
  const std::string& command = line.operands.front();
  const Words rest(line.operands.begin() + 1, line.operands.end());
  for (const auto& [option, its_command] :
       StringMap{{"dry-run", "heal"}, {"yes", "heal"}, {"node", "doctor"}}) {
    if (line.Has(option) && command != its_command && !(option == "node" && command == "df"))
      return Usage("--{} is only for {}", option, its_command);
  }
  const Settings settings = CSI_TRY(SettingsOf(line));
  if (command == "doctor" && rest.empty()) return ExamineNodes(settings);
  if (command == "df" && rest.empty()) return ShowUsage(settings, line.Get("namespace"));
  if (command == "run" && rest.size() > 1)
    return RunOnNode(settings, rest.front(), {rest.begin() + 1, rest.end()});
  if (command != "why" && command != "heal")
    return Usage("{} is no command", Quoted(Join(line.operands, " ")))
        .WithHint("see kubectl csi-shim --help");
  const auto [kind, name] = CSI_TRY(ObjectOf(rest));
  if (command == "why") return Why(settings, kind, name);
  return kind == "pod" ? Heal(settings, name) : Usage("heal takes a pod");
}

int Main(int argc, char** argv) {
  CatchInterrupts();
  const auto line = Parse(argc, argv);
  const Result<int> exit_code = line ? Dispatch(*line) : line.error();
  if (exit_code) return *exit_code;
  const Error& error = exit_code.error();
  if (line && line->Has("json")) {
    fmt::print("{}\n", kube::Serialize({{"error",
                                         {{"code", csi_shim::NameOf(error.code)},
                                          {"message", error.message},
                                          {"hint", error.hint}}}}));
  } else {
    fmt::print(stderr, "csi-shim: {}\n", Printable(error.message));
    if (!error.hint.empty()) fmt::print(stderr, "  {}\n", Printable(error.hint));
  }
  return static_cast<int>(error.code);
}

}  // namespace
}  // namespace csi_shim::kubectl_plugin

// NOLINTNEXTLINE(bugprone-exception-escape): one would be our own bug, and should stop the process.
int main(int argc, char** argv) { return csi_shim::kubectl_plugin::Main(argc, argv); }
