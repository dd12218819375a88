#include "support/command.h"

#include <sys/mman.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "os/descriptor_io.h"
#include "os/resolve_path.h"

namespace csi_shim {

void PrintTo(const ProgramResult& result, std::ostream* out) {
  *out << fmt::format("exit {}\n--- stdout\n{}--- stderr\n{}", result.exit_code, result.out,
                      result.err);
}

}  // namespace csi_shim

namespace csi_shim::test {
namespace {

constexpr Duration kLongestRun = std::chrono::minutes(5);

std::string ContentOf(const UniqueFd& fd) {
  return Must(ReadFile(fmt::format("/proc/self/fd/{}", fd.get()), SIZE_MAX));
}

}  // namespace

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

std::string BuiltProgram(std::string_view name) {
  return (Must(ResolvePath("/proc/self/exe")).Parent() / name).str();
}

ProgramResult RunToEnd(const Words& words, const Words& environment) {
  return Background(words, environment).Finish();
}

void MustRun(const Words& words) {
  const ProgramResult result = RunToEnd(words);
  if (result.exit_code != 0) throw std::runtime_error(result.out + result.err);
}

bool IsOnPath(const std::string& program) {
  return RunToEnd({"sh", "-c", R"(command -v "$0")", program}).exit_code == 0;
}

Words ShimWords(const AbsolutePath& root, const Words& words) {
  return Words{BuiltProgram("csi-shim"), "--root", root.str()} + words;
}

nlohmann::json JsonOf(const ProgramResult& result) {
  auto document = nlohmann::json::parse(result.out, nullptr, /*allow_exceptions=*/false);
  if (document.is_discarded()) {
    throw std::runtime_error("no JSON document: " + testing::PrintToString(result));
  }
  return document;
}

Background::Background(const Words& words, const Words& environment)
    : out_(memfd_create("stdout", MFD_CLOEXEC)),
      err_(memfd_create("stderr", MFD_CLOEXEC)),
      child_(Must(StartProgram({words, environment}, out_.get(), err_.get()))) {}

Background::~Background() {
  child_.Signal(SIGKILL);
  child_.Wait(std::chrono::steady_clock::now() + std::chrono::seconds(10));
}

std::string Background::out() const { return ContentOf(out_); }

std::string Background::err() const { return ContentOf(err_); }

ProgramResult Background::Finish() {
  const auto exit_code = child_.Wait(std::chrono::steady_clock::now() + kLongestRun);
  if (!exit_code) throw std::runtime_error("a program did not end. It said: " + out() + err());
  return {*exit_code, out(), err()};
}

ProgramResult Background::Stop(int signal) {
  Signal(signal);
  return Finish();
}

}  // namespace csi_shim::test
