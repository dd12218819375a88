// A command as data, from which its parser, help, man page and completions are made.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "csi_shim/result.h"

namespace csi_shim::cli {

class Invocation;

// "--name" is an option, and "NAME" an operand.
struct Option {
  std::string_view name;
  std::string_view value;  // What help calls its value. Empty for a flag and for an operand.
  std::string_view help;
  enum class Count { kOptional, kRequired, kRepeated } count = Count::kOptional;
  std::string_view suggestions;  // The values that a shell offers, with spaces between them.

  bool IsOperand() const { return !name.starts_with('-'); }
  bool IsFlag() const { return !IsOperand() && value.empty(); }
  // "--verbose" for "-v,--verbose".
  std::string_view LongName() const { return name.substr(name.find(',') + 1); }
  bool TakesPath() const {
    const std::string_view word = IsOperand() ? name : value;
    return word == "DIR" || word == "FILE" || word == "SOCKET" || word == "TARGET" ||
           word.ends_with("PATH");
  }
};

using Options = std::vector<Option>;

inline Options operator+(Options first, const Options& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

struct Command {
  std::string_view name;
  std::string_view group;  // Its heading in the help.
  std::string_view summary;
  Options options;
  std::vector<std::string_view> examples;  // Each without the program's name.
  // Gives the exit code, having printed the command's output; or an error for main to print.
  Result<int> (*run)(Invocation& invocation);
  bool takes_tcp = false;  // Whether its endpoints may be tcp://HOST:PORT.
};

// What was typed, by option. A flag has one value for each time that it was given.
class Arguments {
 public:
  void Set(std::string_view name, std::vector<std::string> values) {
    if (!values.empty()) values_[std::string(name)] = std::move(values);
  }

  // A value that was not typed, and where it is from.
  void SetFrom(std::string origin, const Option& option, std::string value) {
    Set(option.name, {std::move(value)});
    origins_[option.name] = std::move(origin);
  }

  // What an error about its value calls the option: "--timeout", or "a.yaml: line 2: timeout".
  std::string OriginOf(const Option& option) const {
    const auto found = origins_.find(option.name);
    return found == origins_.end() ? std::string(option.name) : found->second;
  }

  bool Has(const Option& option) const { return values_.contains(option.name); }
  std::vector<std::string> All(const Option& option) const {
    const auto found = values_.find(option.name);
    return found == values_.end() ? std::vector<std::string>() : found->second;
  }
  std::optional<std::string> Find(const Option& option) const {
    return Has(option) ? std::optional(All(option).back()) : std::nullopt;
  }
  // Empty if it was not given.
  std::string Get(const Option& option) const { return Find(option).value_or(""); }

 private:
  std::map<std::string, std::vector<std::string>, std::less<>> values_;
  std::map<std::string_view, std::string> origins_;
};

// What `parse` makes of an option's value. Its error says where that value was given.
template <typename Parser>
auto ReadOption(const Arguments& arguments, const Option& option, Parser parse) {
  auto value = parse(arguments.Get(option));
  if (!value) value = value.error().While(arguments.OriginOf(option));
  return value;
}

}  // namespace csi_shim::cli
