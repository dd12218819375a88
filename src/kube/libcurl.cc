#include "kube/libcurl.h"

#include <dlfcn.h>

namespace csi_shim::kube {
namespace {

Result<Libcurl> OpenLibcurl() {
  void* library = dlopen("libcurl.so.4", RTLD_NOW);
  if (library == nullptr) {
    return Failed("a cluster needs libcurl: {}", dlerror()).WithHint("install libcurl4");
  }
  const char* missing = nullptr;
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr) missing = name;
  };
  Libcurl curl = {};
  find(curl.easy_cleanup, "curl_easy_cleanup");
  find(curl.easy_getinfo, "curl_easy_getinfo");
  find(curl.easy_init, "curl_easy_init");
  find(curl.easy_reset, "curl_easy_reset");
  find(curl.easy_setopt, "curl_easy_setopt");
  find(curl.easy_strerror, "curl_easy_strerror");
  find(curl.free, "curl_free");
  find(curl.global_init, "curl_global_init");
  find(curl.multi_add_handle, "curl_multi_add_handle");
  find(curl.multi_cleanup, "curl_multi_cleanup");
  find(curl.multi_info_read, "curl_multi_info_read");
  find(curl.multi_init, "curl_multi_init");
  find(curl.multi_perform, "curl_multi_perform");
  find(curl.multi_poll, "curl_multi_poll");
  find(curl.multi_remove_handle, "curl_multi_remove_handle");
  find(curl.multi_wakeup, "curl_multi_wakeup");
  find(curl.slist_append, "curl_slist_append");
  find(curl.slist_free_all, "curl_slist_free_all");
  find(curl.url, "curl_url");
  find(curl.url_cleanup, "curl_url_cleanup");
  find(curl.url_get, "curl_url_get");
  find(curl.url_set, "curl_url_set");
  if (missing != nullptr) return Failed("this libcurl is too old: it has no {}", missing);
  if (curl.global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) return Failed("libcurl cannot start");
  return curl;
}

}  // namespace

const Result<Libcurl>& LoadLibcurl() {
  // Never destroyed: an abandoned thread may still use it while the process exits.
  static const auto* const loaded = new Result<Libcurl>(OpenLibcurl());
  return *loaded;
}

}  // namespace csi_shim::kube
