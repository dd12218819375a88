#include "kube/kubeconfig.h"

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/document.h"
#include "base/encoding.h"
#include "base/text.h"
#include "kube/json.h"
#include "kube/wire.h"
#include "os/descriptor_io.h"
#include "os/resolve_path.h"

namespace csi_shim::kube {
namespace {

constexpr std::size_t kLargestFile = std::size_t{4} << 20U;

using Kind = DocumentNode::Kind;

Result<std::string> ReadNamedFile(const std::string& file) { return ReadFile(file, kLargestFile); }

Json ToJson(const DocumentNode& node) {
  if (node.kind == Kind::kNull) return {};
  if (node.kind == Kind::kText) {
    const Json typed = node.quoted ? Json() : ParseOrNull(node.text);
    return typed.is_number() || typed.is_boolean() ? typed : Json(node.text);
  }
  Json json = node.kind == Kind::kList ? Json::array() : Json::object();
  for (const DocumentNode& child : node.children) {
    if (json.is_array()) json.push_back(ToJson(child));
    if (json.is_object()) json[child.key] = ToJson(child);
  }
  return json;
}

// Where the files are that a kubeconfig names.
struct Surroundings {
  const AbsolutePath& directory;
  const FileReader& read_file;
};

// A map in a kubeconfig. Like kubectl, it takes null for absent and overlooks keys that it lacks.
class Section {
 public:
  Section(const DocumentNode& node, const Surroundings& surroundings)
      : node_(&node), surroundings_(&surroundings) {}

  const DocumentNode& node() const { return *node_; }

  Error Problem(std::string_view key, std::string_view what) const {
    const DocumentNode* value = node_->Find(key);
    return Usage("line {}: {} {}", (value != nullptr ? value : node_)->line, key, what);
  }

  bool Has(std::string_view key) const {
    const DocumentNode* value = node_->Find(key);
    return value != nullptr && (!value->text.empty() || !value->children.empty());
  }

  Result<std::string> Text(std::string_view key) const {
    if (!Has(key)) return "";
    return TextIn(*node_->Find(key), key);
  }

  Result<std::string> RequiredText(std::string_view key) const {
    if (!Has(key)) return Problem(key, "is missing");
    return Text(key);
  }

  Result<bool> Flag(std::string_view key) const {
    if (!Has(key)) return false;
    if (const auto value = ParseBoolean(CSI_TRY(Text(key)))) return *value;
    return Problem(key, "must be true or false");
  }

  Result<Section> Map(std::string_view key) const {
    const DocumentNode* value = node_->Find(key);
    if (value == nullptr) return Problem(key, "is missing");
    if (Has(key) && value->kind != Kind::kMap) return Problem(key, "must be a map");
    return Section(*value, *surroundings_);
  }

  Result<std::vector<Section>> List(std::string_view key) const {
    std::vector<Section> items;
    if (!Has(key)) return items;
    if (node_->Find(key)->kind != Kind::kList) return Problem(key, "must be a list");
    for (const DocumentNode& item : node_->Find(key)->children)
      items.emplace_back(item, *surroundings_);
    return items;
  }

  Result<std::vector<std::string>> Texts(std::string_view key) const {
    std::vector<std::string> texts;
    for (const Section& item : CSI_TRY(List(key)))
      texts.push_back(CSI_TRY(TextIn(*item.node_, key)));
    return texts;
  }

  // The `kind` ("user") of that name, from the list of those ("users").
  Result<Section> Named(const std::string& kind, const std::string& name) const {
    const std::string key = kind + "s";
    std::optional<Section> found;
    for (const Section& item : CSI_TRY(List(key))) {
      if (CSI_TRY(item.Text("name")) != name) continue;
      if (found) return item.Problem("name", Quoted(name) + " is given twice");
      found = CSI_TRY(item.Map(kind));
    }
    if (!found) return Problem(key, "has none named " + Quoted(name));
    return *found;
  }

  // A relative path starts at the kubeconfig's directory.
  std::string Located(const std::string& path) const {
    if (path.empty() || path.starts_with('/')) return path;
    return fmt::format("{}/{}", surroundings_->directory, path);
  }

  Result<std::string> Read(const Material& material) const {
    if (material.file.empty()) return material.content;
    return surroundings_->read_file(material.file);
  }

  // From the file at `key`, or from the base64 at "<key>-data".
  Result<Material> Pem(const std::string& key) const {
    const std::string data_key = key + "-data";
    if (Has(key) && Has(data_key)) return Problem(key, "and " + data_key + " are both given");
    const auto content = DecodeBase64(CSI_TRY(Text(data_key)));
    if (!content) return Problem(data_key, "is not base64");
    const std::string file = Located(CSI_TRY(Text(key)));
    Material material = {*content, file};
    if (!material.empty() && CSI_TRY(Read(material)).find("-----BEGIN ") == std::string::npos) {
      return Problem(Has(key) ? key : data_key, "is not in PEM form");
    }
    return material;
  }

 private:
  Result<std::string> TextIn(const DocumentNode& value, std::string_view key) const {
    if (value.kind != Kind::kText) return Problem(key, "must be text");
    // As a path, a URL or an argument it would end there.
    if (value.text.find('\0') != std::string::npos) return Problem(key, "cannot hold a NUL");
    return value.text;
  }

  const DocumentNode* node_;
  const Surroundings* surroundings_;
};

Result<void> ReadCluster(const Section& cluster, ClusterConfig& config) {
  config.server = Trim(CSI_TRY(cluster.RequiredText("server")));
  while (config.server.ends_with('/')) config.server.pop_back();
  if (!config.server.starts_with("https://") && !config.server.starts_with("http://")) {
    return cluster.Problem("server", "must be a URL that starts with https://");
  }
  // libcurl would send them, in the clear too, and every error names the server.
  if (Split(config.server, '/').at(2).find('@') != std::string_view::npos) {
    return cluster.Problem("server", "cannot hold a user name or a password");
  }
  if (CSI_TRY(cluster.Flag("insecure-skip-tls-verify"))) {
    return cluster.Problem("insecure-skip-tls-verify", "is not supported")
        .WithHint("name the cluster's CA with certificate-authority");
  }
  config.authority = CSI_TRY(cluster.Pem("certificate-authority"));
  config.tls_server_name = CSI_TRY(cluster.Text("tls-server-name"));
  config.proxy_url = CSI_TRY(cluster.Text("proxy-url"));
  for (const Section& item : CSI_TRY(cluster.List("extensions"))) {
    if (CSI_TRY(item.Text("name")) != "client.authentication.k8s.io/exec" || !item.Has("extension"))
      continue;
    config.exec_config = Serialize(ToJson(*item.node().Find("extension")));
  }
  return {};
}

Result<ExecPlugin> ReadExecPlugin(const Section& exec) {
  ExecPlugin plugin;
  const std::string command = CSI_TRY(exec.RequiredText("command"));
  const bool is_path = command.find('/') != std::string::npos;
  plugin.program.arguments = {is_path ? exec.Located(command) : command};
  for (const std::string& argument : CSI_TRY(exec.Texts("args"))) {
    plugin.program.arguments.push_back(argument);
  }
  for (const Section& variable : CSI_TRY(exec.List("env"))) {
    const std::string name = CSI_TRY(variable.RequiredText("name"));
    const std::string value = CSI_TRY(variable.Text("value"));
    plugin.program.environment.push_back(fmt::format("{}={}", name, value));
  }
  if (CSI_TRY(exec.Text("interactiveMode")) == "Always") {
    return exec.Problem("interactiveMode", "is Always, and a daemon has no terminal");
  }
  plugin.api_version = CSI_TRY(exec.RequiredText("apiVersion"));
  plugin.wants_cluster_info = CSI_TRY(exec.Flag("provideClusterInfo"));
  plugin.install_hint = CSI_TRY(exec.Text("installHint"));
  return plugin;
}

// For a user that has no credentials. With none of its keys known, it cannot mean to be anonymous.
Result<void> CheckIsMeantAnonymous(const Section& user) {
  const std::vector<std::string_view> known = {
      "token",           "tokenFile", "client-certificate", "client-certificate-data", "client-key",
      "client-key-data", "exec",      "extensions"};
  for (const DocumentNode& field : user.node().children) {
    if (std::ranges::count(known, field.key) > 0) continue;
    // The key is not quoted, since "token:secret" is all key.
    const auto nearest = Nearest(field.key, known);
    return Usage("line {}: the user has an unknown key, and no credentials", field.line)
        .WithHint(nearest ? fmt::format("did you mean {}?", *nearest)
                          : "use a client certificate, token, tokenFile or exec");
  }
  return {};
}

Result<void> ReadUser(const Section& user, ClusterConfig& config) {
  for (const char* key : {"auth-provider", "username", "password", "as", "as-uid", "as-groups"}) {
    if (!user.Has(key)) continue;
    return user.Problem(key, "is not supported")
        .WithHint("use a client certificate, token, tokenFile or exec");
  }
  config.certificate = CSI_TRY(user.Pem("client-certificate"));
  config.key = CSI_TRY(user.Pem("client-key"));
  if (config.certificate.empty() != config.key.empty()) {
    return user.Problem(config.key.empty() ? "client-key" : "client-certificate", "is missing");
  }
  config.token.content = CSI_TRY(user.Text("token"));
  config.token.file = user.Located(CSI_TRY(user.Text("tokenFile")));
  CSI_TRY(user.Read(config.token));
  if (user.Has("exec")) config.exec = CSI_TRY(ReadExecPlugin(CSI_TRY(user.Map("exec"))));
  const bool has_credentials = config.exec || !config.token.empty() || !config.key.empty();
  if (!has_credentials) return CheckIsMeantAnonymous(user);
  if (!config.server.starts_with("https://")) {
    return Usage("the server is not https, and credentials are never sent in the clear");
  }
  return {};
}

Result<ClusterConfig> ReadKubeconfig(const std::string& file) {
  const std::string bytes = CSI_TRY(ReadNamedFile(file));
  return ParseKubeconfig(bytes, CSI_TRY(MakeAbsolute(file)).Parent(), ReadNamedFile);
}

}  // namespace

Result<ClusterConfig> ParseKubeconfig(std::string_view bytes, const AbsolutePath& directory,
                                      const FileReader& read_file) {
  const DocumentNode document = CSI_TRY(ParseYamlOrJson(bytes));
  const Surroundings surroundings = {directory, read_file};
  const Section top(document, surroundings);
  const Section context =
      CSI_TRY(top.Named("context", CSI_TRY(top.RequiredText("current-context"))));
  ClusterConfig config;
  const std::string cluster = CSI_TRY(context.RequiredText("cluster"));
  CSI_TRY(ReadCluster(CSI_TRY(top.Named("cluster", cluster)), config));
  const std::string user = CSI_TRY(context.Text("user"));
  if (!user.empty()) CSI_TRY(ReadUser(CSI_TRY(top.Named("user", user)), config));
  return config;
}

Result<std::string> Material::Read() const {
  if (file.empty()) return content;
  return DecodeTextFile(CSI_TRY(ReadNamedFile(file)));
}

Result<ClusterConfig> LoadKubeconfig(const std::string& file) {
  auto config = ReadKubeconfig(file);
  if (config) return config;
  return config.error().As(ErrorCode::kUsage).While("the kubeconfig " + Printable(file));
}

Result<ClusterConfig> LoadInClusterConfig(std::string_view directory) {
  const char* host = std::getenv("KUBERNETES_SERVICE_HOST");
  const char* port = std::getenv("KUBERNETES_SERVICE_PORT");
  if (host == nullptr || port == nullptr || *host == '\0' || *port == '\0') {
    return Usage("there is no kubeconfig, and this is not a pod's environment")
        .WithHint("name one with --kubeconfig");
  }
  const bool is_ipv6 = std::string_view(host).find(':') != std::string_view::npos;
  ClusterConfig config;
  config.server = is_ipv6 ? fmt::format("https://[{}]:{}", host, port)
                          : fmt::format("https://{}:{}", host, port);
  config.authority.file = fmt::format("{}/ca.crt", directory);
  config.token.file = fmt::format("{}/token", directory);
  for (const Material* material : {&config.authority, &config.token}) {
    const auto read = material->Read();
    if (!read) return read.error().As(ErrorCode::kUsage).While("the pod's service account");
  }
  return config;
}

}  // namespace csi_shim::kube
