#include "volume_plugin/protocol.h"

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/text.h"
#include "volume_plugin/request.h"

namespace csi_shim::plugin {
namespace {

using Json = nlohmann::json;

Json ListingJson(const VolumeListing& listing) {
  Json volume = {{"Name", listing.name}, {"Status", {{"users", listing.users}}}};
  if (listing.mountpoint) volume["Mountpoint"] = listing.mountpoint->str();
  if (const auto& record = listing.stored.body) {
    volume["CreatedAt"] = record->created_at;
    volume["Status"].update({{"driver", record->volume.driver},
                             {"volume", record->volume.handle},
                             {"adopted", !record->created_as}});
  } else {
    volume["Status"]["problem"] = listing.stored.damage;
  }
  return volume;
}

bool Changes(std::string_view path) {
  return path == "/VolumeDriver.Create" || path == "/VolumeDriver.Remove" ||
         path == "/VolumeDriver.Mount" || path == "/VolumeDriver.Unmount";
}

// Nothing for a path that is not the protocol's.
Result<std::optional<Json>> Look(const Volumes& volumes, std::string_view path,
                                 const PluginRequest& request) {
  if (path == "/Plugin.Activate") return Json{{"Implements", Json::array({"VolumeDriver"})}};
  if (path == "/VolumeDriver.Capabilities") return Json{{"Capabilities", {{"Scope", "local"}}}};
  if (path == "/VolumeDriver.List") {
    Json list = Json::array();
    const auto listings = CSI_TRY(volumes.List());
    for (const VolumeListing& listing : listings) list.push_back(ListingJson(listing));
    return Json{{"Volumes", list}};
  }
  if (path != "/VolumeDriver.Get" && path != "/VolumeDriver.Path") return std::nullopt;
  const auto listing = volumes.Get(request.name);
  if (!listing) return Failed("there is no such volume");
  if (path == "/VolumeDriver.Get") return Json{{"Volume", ListingJson(*listing)}};
  return Json{{"Mountpoint", listing->mountpoint ? listing->mountpoint->str() : ""}};
}

Result<std::optional<Json>> Change(Volumes& volumes, std::string_view path,
                                   const PluginRequest& request, const HasLeft& has_left) {
  if (path == "/VolumeDriver.Mount") {
    const AbsolutePath mountpoint = CSI_TRY(volumes.Mount(request.name, request.id, has_left));
    return Json{{"Mountpoint", mountpoint.str()}};
  }
  if (path == "/VolumeDriver.Unmount") CSI_TRY(volumes.Unmount(request.name, request.id));
  if (path == "/VolumeDriver.Create") CSI_TRY(volumes.Create(request.name, request.options));
  if (path == "/VolumeDriver.Remove") CSI_TRY(volumes.Remove(request.name, has_left));
  return Json::object();
}

HttpAnswer WithBody(int status, const Json& body) {
  return {status, body.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n"};
}

// Podman takes an Err under the status 200 for success.
HttpAnswer Refusal(int status, const Error& error) {
  return WithBody(status, {{"Err", Printable(Describe(error))}});
}

HttpAnswer Answer(Volumes& volumes, const std::string& path, std::string_view body,
                  const HasLeft& has_left) {
  const auto request = ParseRequest(body);
  if (!request) return Refusal(400, request.error().While("the request"));
  const auto reply =
      Changes(path) ? Change(volumes, path, *request, has_left) : Look(volumes, path, *request);
  if (reply)
    return *reply ? WithBody(200, **reply)
                  : Refusal(404, Usage("{} is no call of the protocol", Quoted(path)));
  // The engine may have left, and then only the log tells why.
  if (Changes(path))
    Log(LogLevel::kWarning, "{} of {}: {}", path.substr(1), Quoted(request->name),
        Describe(reply.error()));
  return Refusal(500, reply.error());
}

}  // namespace

HttpHandler HandlerFor(Volumes& volumes) {
  return {.answer = std::bind_front(Answer, std::ref(volumes)), .may_wait = Changes};
}

}  // namespace csi_shim::plugin
