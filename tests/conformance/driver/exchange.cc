#include "conformance/driver/exchange.h"

#include <sys/mount.h>
#include <sys/stat.h>

#include <algorithm>

#include "loop_driver/loop_device.h"
#include "os/kernel_mounts.h"

namespace csi_shim::test {
namespace {

template <typename Response, typename Type>
void Strike(const Exchange& call, Type type) {
  auto* reply = dynamic_cast<Response*>(&call.reply);
  if (reply == nullptr) return;
  auto& list = *reply->mutable_capabilities();
  list.erase(std::remove_if(list.begin(), list.end(),
                            [&](const auto& one) { return one.rpc().type() == type; }),
             list.end());
}

}  // namespace

int Memory::Add(const std::string& key, int amount) {
  const std::lock_guard lock(mutex_);
  return counts_[key] += amount;
}

void Memory::Forget(const std::string& key) {
  const std::lock_guard lock(mutex_);
  counts_.erase(key);
}

std::vector<std::string> Memory::After(const std::string& prefix) {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> found;
  for (const auto& [key, count] : counts_) {
    if (count > 0 && key.starts_with(prefix)) found.push_back(key.substr(prefix.size()));
  }
  return found;
}

std::string Exchange::Get(const std::string& field) const {
  const auto* found = request.GetDescriptor()->FindFieldByName(field);
  return found == nullptr ? "" : request.GetReflection()->GetString(request, found);
}

void Exchange::Set(const std::string& field, const std::string& value) const {
  request.GetReflection()->SetString(&request, request.GetDescriptor()->FindFieldByName(field),
                                     value);
}

std::string Exchange::path() const {
  if (Is(kPublish) || Is(kUnpublish)) return Get("target_path");
  return Get(Is(kStats) || Is(kExpand) ? "volume_path" : "staging_target_path");
}

v1::VolumeCapability* Exchange::capability() const {
  const auto* field = request.GetDescriptor()->FindFieldByName("volume_capability");
  if (field == nullptr || !request.GetReflection()->HasField(request, field)) return nullptr;
  return dynamic_cast<v1::VolumeCapability*>(
      request.GetReflection()->MutableMessage(&request, field));
}

std::string Exchange::device() const {
  const auto devices = loop::LoopTable().BackedBy(image());
  return !devices || devices->empty() ? "" : devices->front().path.str();
}

bool Exchange::IsMounted() const {
  const auto where = AbsolutePath::Parse(path());
  if (!where) return false;
  const auto mount = KernelMounts().Find(*where);
  return mount && *mount;
}

void Exchange::BindDataAtPath() const {
  mkdir(path().c_str(), 0755);
  mount(data().c_str(), path().c_str(), nullptr, MS_BIND, nullptr);
}

Behaviour On(std::string_view method, Behaviour behaviour) {
  return [method, behaviour = std::move(behaviour)](Exchange& call) {
    return call.Is(method) ? behaviour(call) : call.forward();
  };
}

Behaviour Before(std::string_view method, std::function<void(Exchange&)> edit) {
  return On(method, [edit = std::move(edit)](Exchange& call) {
    edit(call);
    return call.forward();
  });
}

Behaviour After(std::string_view method, std::function<void(Exchange&)> act) {
  return On(method, [act = std::move(act)](Exchange& call) {
    Status status = call.forward();
    if (status.ok()) act(call);
    return status;
  });
}

Behaviour Fails(std::string_view method) {
  return On(method, [](Exchange&) { return Broken(); });
}

Behaviour Miscodes(std::string_view method, grpc::StatusCode right, grpc::StatusCode wrong,
                   const Condition& when) {
  return On(method, [=](Exchange& call) {
    const Status status = call.forward();
    return status.error_code() == right && when(call) ? Status(wrong, "") : status;
  });
}

void Withhold(const Exchange& call, v1::NodeServiceCapability::RPC::Type type) {
  Strike<v1::NodeGetCapabilitiesResponse>(call, type);
}

void Withhold(const Exchange& call, v1::ControllerServiceCapability::RPC::Type type) {
  Strike<v1::ControllerGetCapabilitiesResponse>(call, type);
}

}  // namespace csi_shim::test
