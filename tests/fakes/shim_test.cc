#include "fakes/shim_test.h"

#include <nlohmann/json.hpp>

#include "os/system_disk.h"

namespace csi_shim::test {
namespace {

// The entries `depth` levels below `directory`.
Words EntriesBelow(const AbsolutePath& directory, int depth) {
  if (depth == 0) return {directory.str()};
  Words entries;
  for (const std::string& name : Must(SystemDisk().List(directory))) {
    entries = entries + EntriesBelow(directory / name, depth - 1);
  }
  return entries;
}

}  // namespace

ScriptedDriver& ShimTest::StartDriver(const DriverSetup& setup) {
  driver_.reset();
  driver_ = std::make_unique<ScriptedDriver>(sandbox_ / "csi.sock", sandbox_ / "storage", setup);
  return *driver_;
}

ScriptedDriver& ShimTest::driver() { return driver_ ? *driver_ : StartDriver({}); }

Words ShimTest::OnDriver(const Words& words) {
  return OnRoot(Words{"--endpoint", driver().endpoint()} + words);
}

ProgramResult ShimTest::RunAdvice(const ProgramResult& failure) {
  std::size_t start = failure.err.rfind(": csi-shim ");
  if (start == std::string::npos) start = failure.err.rfind(": umount ");
  if (start == std::string::npos) throw std::runtime_error("no advice in: " + failure.err);
  return RunToEnd({"sh", "-c", R"(PATH="${0%/*}:$PATH"; eval "$1")", BuiltProgram("csi-shim"),
                   failure.err.substr(start + 2)});
}

AbsolutePath ShimTest::StagingOf(const std::string& volume) {
  return layout_.StagingPath(Must(VolumeKey::Of({driver().name(), volume})));
}

nlohmann::json ShimTest::Listed(const std::string& volume) const {
  const nlohmann::json list = JsonOf(Shim({"list", "--json"}));
  for (const nlohmann::json& entry : list.at("volumes")) {
    if (entry.at("volume") == volume) return entry;
  }
  return nullptr;
}

Words ShimTest::VolumesInUse() const {
  if (!Exists(root())) return {};
  Words names = JsonOf(Shim({"in-use", "--json"})).at("volumesInUse");
  for (std::string& name : names) name.erase(0, name.find('^') + 1);
  return names;
}

Words ShimTest::Leftovers() const {
  Words left = sandbox_.LoopDevices() + EntriesBelow(layout_.CsiStaging(), 2) +
               EntriesBelow(layout_.FlexStaging(), 2) + EntriesBelow(layout_.Volumes(), 2) +
               EntriesBelow(layout_.TargetLinksInside(root()).Parent(), 1);
  for (const std::string& path : MountsUnder(sandbox_.path())) {
    if (path != sandbox_.path().str() && path != root().str()) left.push_back("a mount at " + path);
  }
  if (!driver_) return left;
  for (const auto& [volume, attached] : driver_->Attachments()) {
    if (attached) left.push_back("the attachment of " + volume);
  }
  return left;
}

}  // namespace csi_shim::test
