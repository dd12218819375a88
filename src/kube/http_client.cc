#include "kube/http_client.h"

#include <array>

#include "base/text.h"
#include "base/version.h"
#include "kube/libcurl.h"
#include "kube/proxy.h"

namespace csi_shim::kube {
namespace {

constexpr std::size_t kLargestBody = std::size_t{256} << 20U;
constexpr std::size_t kMostIdleSessions = 16;

// Only a Session leads here, and one is made only once libcurl is loaded.
const Libcurl& Curl() { return *LoadLibcurl(); }

template <auto Free>
struct FreedBy {
  void operator()(auto* pointer) const { (Curl().*Free)(pointer); }
};

using CurlList = std::unique_ptr<curl_slist, FreedBy<&Libcurl::slist_free_all>>;

void Append(CurlList& list, const std::string& line) {
  list.reset(Curl().slist_append(list.release(), line.c_str()));
}

std::string PartOf(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  Curl().url_get(url, part, &text, CURLU_DEFAULT_PORT);
  const std::unique_ptr<char, FreedBy<&Libcurl::free>> owned(text);
  return owned ? owned.get() : "";
}

// What libcurl points to while a request runs.
struct Transfer {
  CURL* easy;
  const HttpRequest& request;
  CurlList headers;
  CurlList route;
  std::string body;
  bool ended_by_reader = false;
  std::array<char, CURL_ERROR_SIZE> problem{};

  int Status() const {
    long status = 0;
    Curl().easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
    return static_cast<int>(status);
  }

  bool Take(std::string_view bytes) {
    body += bytes;
    if (!request.on_line || Status() != 200) return body.size() <= kLargestBody;
    std::size_t start = 0;
    for (std::size_t end = body.find('\n', body.size() - bytes.size());
         end != std::string::npos && !ended_by_reader; end = body.find('\n', start)) {
      ended_by_reader = !request.on_line(std::string_view(body).substr(start, end - start));
      start = end + 1;
    }
    body.erase(0, start);
    return !ended_by_reader && body.size() <= kLargestBody;
  }

  static std::size_t OnData(char* data, std::size_t /*one*/, std::size_t size, void* self) {
    return static_cast<Transfer*>(self)->Take({data, size}) ? size : CURL_WRITEFUNC_ERROR;
  }
};

void SetBlob(CURL* easy, CURLoption option, const std::string& bytes) {
  if (bytes.empty()) return;
  curl_blob blob = {const_cast<char*>(bytes.data()), bytes.size(), CURL_BLOB_COPY};
  Curl().easy_setopt(easy, option, &blob);
}

Result<void> SetDestination(Transfer& transfer, const ClusterConfig& config) {
  CURL* easy = transfer.easy;
  const std::unique_ptr<CURLU, FreedBy<&Libcurl::url_cleanup>> url(Curl().url());
  const std::string text = config.server + transfer.request.path;
  if (Curl().url_set(url.get(), CURLUPART_URL, text.c_str(), CURLU_PATH_AS_IS) != CURLUE_OK) {
    return Retry("{} is not a URL", Quoted(config.server));
  }
  const std::string host = PartOf(url.get(), CURLUPART_HOST);
  const std::string port = PartOf(url.get(), CURLUPART_PORT);
  const std::string proxy =
      config.proxy_url.empty()
          ? ProxyFromEnvironment(config.server.starts_with("https:"), host, port)
          : config.proxy_url;
  Curl().easy_setopt(easy, CURLOPT_PROXY, proxy.c_str());
  // Where the URL names no port, libcurl would take 1080, and kubectl takes its scheme's.
  if (proxy.find("://") == proxy.npos || ToLower(proxy).starts_with("http://"))
    Curl().easy_setopt(easy, CURLOPT_PROXYPORT, 80L);
  Curl().easy_setopt(easy, CURLOPT_NOPROXY, "");
  if (!config.tls_server_name.empty()) {
    // libcurl verifies the name in the URL, so put that there and dial the real host.
    Append(transfer.route, fmt::format("::{}:{}", host, port));
    Curl().easy_setopt(easy, CURLOPT_CONNECT_TO, transfer.route.get());
    if (Curl().url_set(url.get(), CURLUPART_HOST, config.tls_server_name.c_str(), 0) != CURLUE_OK) {
      return Retry("{} is not a host name", Quoted(config.tls_server_name));
    }
  }
  Curl().easy_setopt(easy, CURLOPT_URL, PartOf(url.get(), CURLUPART_URL).c_str());
  Curl().easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
  Curl().easy_setopt(easy, CURLOPT_PROTOCOLS_STR, "https,http");
  Curl().easy_setopt(easy, CURLOPT_SSLVERSION, long{CURL_SSLVERSION_TLSv1_2});
  if (config.authority.empty()) return {};
  // Trust the cluster's authority alone.
  Curl().easy_setopt(easy, CURLOPT_CAINFO, nullptr);
  Curl().easy_setopt(easy, CURLOPT_CAPATH, nullptr);
  SetBlob(easy, CURLOPT_CAINFO_BLOB, CSI_TRY(config.authority.Read()));
  return {};
}

void SetMessage(Transfer& transfer, const Identity& identity) {
  CURL* easy = transfer.easy;
  const HttpRequest& request = transfer.request;
  Curl().easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request.method.c_str());
  Append(transfer.headers, "Accept: application/json");
  Append(transfer.headers, fmt::format("User-Agent: csi-shim/{}", Version()));
  if (!request.body.empty()) {
    Append(transfer.headers, "Content-Type: " + request.content_type);
    Append(transfer.headers, "Expect:");
    Curl().easy_setopt(easy, CURLOPT_POSTFIELDS, request.body.c_str());
  }
  if (!identity.token.empty()) Append(transfer.headers, "Authorization: Bearer " + identity.token);
  Curl().easy_setopt(easy, CURLOPT_HTTPHEADER, transfer.headers.get());
  SetBlob(easy, CURLOPT_SSLCERT_BLOB, identity.certificate);
  SetBlob(easy, CURLOPT_SSLKEY_BLOB, identity.key);
  Curl().easy_setopt(easy, CURLOPT_WRITEFUNCTION, &Transfer::OnData);
  Curl().easy_setopt(easy, CURLOPT_WRITEDATA, &transfer);
  Curl().easy_setopt(easy, CURLOPT_ERRORBUFFER, transfer.problem.data());
}

void SetPatience(CURL* easy, const Call& call) {
  const auto left =
      std::chrono::ceil<Duration>(DeadlineOf(call) - std::chrono::steady_clock::now());
  Curl().easy_setopt(easy, CURLOPT_TIMEOUT_MS, std::max<long>(left.count(), 1));
  Curl().easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, 30L);
  // A watch is silent for minutes, so only the kernel can tell that its server has vanished.
  Curl().easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
  Curl().easy_setopt(easy, CURLOPT_TCP_KEEPIDLE, 15L);
  Curl().easy_setopt(easy, CURLOPT_TCP_KEEPINTVL, 3L);
  // A request that times out then takes its connection with it, so the next starts afresh.
  Curl().easy_setopt(easy, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  Curl().easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
  Curl().easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);  // Never wait for a hung name lookup.
}

}  // namespace

// One connection, for one request at a time. Only a multi handle can be woken from another thread.
class HttpClient::Session {
 public:
  Result<HttpReply> Send(const ClusterConfig& config, const HttpRequest& request,
                         const Identity& identity, const Call& call) {
    if (!multi_ || !easy_) return Retry("libcurl cannot start");
    Transfer transfer = {.easy = easy_.get(), .request = request};
    SetMessage(transfer, identity);
    SetPatience(easy_.get(), call);
    const Result<void> aimed = SetDestination(transfer, config);
    Result<HttpReply> reply = aimed ? Perform(transfer, call.stop) : aimed.error();
    Curl().easy_reset(easy_.get());
    return reply;
  }

 private:
  Result<HttpReply> Perform(Transfer& transfer, std::stop_token stop) {
    const std::stop_callback wake(stop, [this] { Curl().multi_wakeup(multi_.get()); });
    Curl().multi_add_handle(multi_.get(), easy_.get());
    int count = 0;
    while (!stop.stop_requested() && Curl().multi_perform(multi_.get(), &count) == CURLM_OK &&
           count > 0) {
      Curl().multi_poll(multi_.get(), nullptr, 0, /*timeout_ms=*/60'000, nullptr);
    }
    const CURLMsg* done = Curl().multi_info_read(multi_.get(), &count);
    const CURLcode code = done != nullptr ? done->data.result : CURLE_ABORTED_BY_CALLBACK;
    Curl().multi_remove_handle(multi_.get(), easy_.get());

    if (code == CURLE_ABORTED_BY_CALLBACK) return Retry("cancelled");
    if (code != CURLE_OK && !transfer.ended_by_reader) {
      return Retry("{}", code == CURLE_PEER_FAILED_VERIFICATION ? transfer.problem.data()
                                                                : Curl().easy_strerror(code));
    }
    curl_off_t seconds = 0;
    Curl().easy_getinfo(easy_.get(), CURLINFO_RETRY_AFTER, &seconds);
    return HttpReply{transfer.Status(), std::move(transfer.body),
                     std::chrono::seconds(std::clamp<curl_off_t>(seconds, 0, 3600))};
  }

  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{Curl().multi_init(), Curl().multi_cleanup};
  std::unique_ptr<CURL, void (*)(CURL*)> easy_{Curl().easy_init(), Curl().easy_cleanup};
};

HttpClient::HttpClient(const ClusterConfig& config) : config_(config) {}

HttpClient::~HttpClient() = default;

Result<HttpReply> HttpClient::Send(const HttpRequest& request, const Identity& identity,
                                   const Call& call) {
  if (!LoadLibcurl()) return LoadLibcurl().error().As(ErrorCode::kRetry);
  std::unique_ptr<Session> session;
  MutexLock lock(mutex_);
  if (!idle_.empty()) {
    session = std::move(idle_.back());
    idle_.pop_back();
  }
  lock.unlock();
  if (!session) session = std::make_unique<Session>();
  auto reply = session->Send(config_, request, identity, call);
  if (!reply) return reply.error().As(ErrorCode::kRetry);
  lock.lock();
  if (idle_.size() < kMostIdleSessions) idle_.push_back(std::move(session));
  return reply;
}

}  // namespace csi_shim::kube
