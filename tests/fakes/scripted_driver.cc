#include "fakes/scripted_driver.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/encoding.h"
#include "fakes/driver_services.h"
#include "support/expect.h"
#include "support/sandbox.h"

namespace csi_shim::test {
namespace {

bool ChangesSomething(Rpc rpc) { return rpc <= Rpc::kNodeExpand; }

// Like the rest of the driver's mounting, it does not enter a filesystem that may hang.
bool IsMountPoint(const std::string& path) {
  struct statx status = {};
  return statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, 0, &status) == 0 &&
         (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
}

void BindOnce(const AbsolutePath& source, const std::string& target, bool read_only) {
  if (!IsMountPoint(target)) BindMount(source, Must(AbsolutePath::Parse(target)), read_only);
}

void UnmountOneLayer(const std::string& path) {
  if (IsMountPoint(path)) Unmount(Must(AbsolutePath::Parse(path)));
}

}  // namespace

ScriptedDriver::ScriptedDriver(AbsolutePath socket, AbsolutePath storage, DriverSetup setup)
    : socket_(std::move(socket)), storage_(std::move(storage)), setup_(std::move(setup)) {
  Start();
}

ScriptedDriver::~ScriptedDriver() { Stop(); }

void ScriptedDriver::Stop() {
  stopping_ = true;
  server_.reset();
  registered_ = false;
}

void ScriptedDriver::Start() {
  Stop();
  stopping_ = false;
  server_ = std::make_unique<DriverServer>(*this);
  if (registry_) server_->Register(*registry_);
}

void ScriptedDriver::Register(const AbsolutePath& directory) {
  registry_ = directory;
  if (server_) server_->Register(directory);
}

void ScriptedDriver::Next(Rpc rpc, Script script, const std::optional<std::string>& volume) {
  const std::lock_guard lock(mutex_);
  once_.push_back({rpc, volume, std::move(script)});
}

void ScriptedDriver::Always(Rpc rpc, Script script, const std::optional<std::string>& volume) {
  const std::lock_guard lock(mutex_);
  always_.push_front({rpc, volume, std::move(script)});
}

void ScriptedDriver::ClearScripts() {
  const std::lock_guard lock(mutex_);
  once_.clear();
  always_.clear();
}

std::vector<DriverCall> ScriptedDriver::Journal() const {
  const std::lock_guard lock(mutex_);
  return journal_;
}

std::vector<DriverCall> ScriptedDriver::Calls(Rpc rpc) const {
  std::vector<DriverCall> calls = Journal();
  std::erase_if(calls, [&](const DriverCall& call) { return call.rpc != rpc; });
  return calls;
}

std::size_t ScriptedDriver::Count(Rpc rpc) const {
  const std::lock_guard lock(mutex_);
  return std::ranges::count(journal_, rpc, &DriverCall::rpc);
}

std::vector<Rpc> ScriptedDriver::Changes(const std::optional<std::string>& volume) const {
  const std::lock_guard lock(mutex_);
  std::vector<Rpc> changes;
  for (const DriverCall& call : journal_) {
    if (ChangesSomething(call.rpc) && (!volume || volume == call.volume)) {
      changes.push_back(call.rpc);
    }
  }
  return changes;
}

void ScriptedDriver::ClearJournal() {
  const std::lock_guard lock(mutex_);
  journal_.clear();
}

std::vector<DriverCall> ScriptedDriver::Overlaps() const {
  const std::lock_guard lock(mutex_);
  return overlaps_;
}

void ScriptedDriver::AwaitIdle() const {
  const auto is_idle = [&] {
    const std::lock_guard lock(mutex_);
    return running_ == 0;
  };
  if (!Eventually(is_idle)) throw std::runtime_error("a call of the driver never ended");
}

AbsolutePath ScriptedDriver::DirectoryOf(const std::string& volume) {
  AbsolutePath directory = storage_ / Sha256Hex(volume);
  const std::lock_guard lock(mutex_);
  if (with_directory_.insert(volume).second) WriteText(directory / kCanary, volume);
  return directory;
}

bool ScriptedDriver::IsAttached(const std::string& volume) const {
  const std::lock_guard lock(mutex_);
  const auto found = attachments_.find(volume);
  return found != attachments_.end() && found->second;
}

void ScriptedDriver::SetAttached(const std::string& volume, bool attached) {
  const std::lock_guard lock(mutex_);
  attachments_[volume] = attached;
}

std::map<std::string, bool> ScriptedDriver::Attachments() const {
  const std::lock_guard lock(mutex_);
  return attachments_;
}

Script ScriptedDriver::Admit(const DriverCall& call) {
  const std::lock_guard lock(mutex_);
  journal_.push_back(call);
  ++running_;
  if (ChangesSomething(call.rpc)) {
    if (changing_.contains(call.volume)) overlaps_.push_back(call);
    changing_.insert(call.volume);
  }
  const auto applies = [&](const Rule& rule) {
    return rule.rpc == call.rpc && (!rule.volume || rule.volume == call.volume);
  };
  if (const auto rule = std::ranges::find_if(once_, applies); rule != once_.end()) {
    Script script = std::move(rule->script);
    once_.erase(rule);
    return script;
  }
  const auto rule = std::ranges::find_if(always_, applies);
  return rule == always_.end() ? Act() : rule->script;
}

Reply ScriptedDriver::Answer(const DriverCall& call, const std::function<bool()>& caller_has_left) {
  const Script script = Admit(call);
  Reply reply;
  try {
    reply = script(
        {call, [&] { return Perform(call); }, caller_has_left, [&] { return stopping_.load(); }});
  } catch (const std::exception& problem) {
    reply = {Code::kInternal, problem.what()};
  }
  const std::lock_guard lock(mutex_);
  if (ChangesSomething(call.rpc)) changing_.erase(changing_.find(call.volume));
  --running_;
  return reply;
}

Reply ScriptedDriver::Perform(const DriverCall& call) {
  if (!setup_.stages && (call.rpc == Rpc::kStage || call.rpc == Rpc::kUnstage)) {
    return {Code::kUnimplemented, "this driver does not stage"};
  }
  if (call.rpc == Rpc::kCreate && !setup_.topology.empty() && call.preferred.empty()) {
    return {Code::kInvalidArgument, "no preferred topology"};
  }
  if (call.rpc == Rpc::kAttach || call.rpc == Rpc::kDetach) {
    if (!setup_.attaches) return {Code::kUnimplemented, "this driver does not attach"};
    SetAttached(call.volume, call.rpc == Rpc::kAttach);
  }
  if (setup_.mounts) PerformMounts(call);
  const std::lock_guard lock(mutex_);
  if (call.rpc == Rpc::kCreate) attachments_.emplace(setup_.handle_prefix + call.volume, false);
  if (call.rpc == Rpc::kDelete) attachments_.erase(call.volume);
  return {};
}

void ScriptedDriver::PerformMounts(const DriverCall& call) {
  if (call.rpc == Rpc::kStage && !call.block) {
    BindOnce(DirectoryOf(call.volume), call.staging_path, false);
  } else if (call.rpc == Rpc::kUnstage) {
    UnmountOneLayer(call.staging_path);
  } else if (call.rpc == Rpc::kPublish) {
    // As real drivers do, it binds the staging path without a look at what is there.
    const AbsolutePath source = call.block      ? DirectoryOf(call.volume) / kCanary
                                : setup_.stages ? Must(AbsolutePath::Parse(call.staging_path))
                                                : DirectoryOf(call.volume);
    BindOnce(source, call.target_path, call.read_only);
  } else if (call.rpc == Rpc::kUnpublish) {
    UnmountOneLayer(call.target_path);
    std::remove(call.target_path.c_str());
  }
}

}  // namespace csi_shim::test
