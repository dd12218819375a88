// Any CSI method by its name, with JSON in and out.
#include <google/protobuf/util/json_util.h>

#include "base/document.h"
#include "base/log.h"
#include "base/text.h"
#include "csi/connection.h"
#include "csi/generic_call.h"
#include "model/redaction.h"

namespace csi_shim {
namespace {

namespace pb = google::protobuf;

Result<const pb::MethodDescriptor*> FindMethod(std::string_view text) {
  // Also as grpcurl spells it: csi.v1.Node/NodeGetInfo.
  const std::string_view name = text.substr(text.find_last_of("./") + 1);
  const pb::FileDescriptor* file = csi::v1::ProbeRequest::descriptor()->file();
  std::vector<std::string_view> known;
  for (int service = 0; service < file->service_count(); ++service) {
    for (int index = 0; index < file->service(service)->method_count(); ++index) {
      const pb::MethodDescriptor* method = file->service(service)->method(index);
      if (method->name() == name) return method;
      known.emplace_back(method->name());
    }
  }
  const auto nearest = Nearest(name, known);
  return Usage("{} is not a CSI method", Quoted(text))
      .WithHint(nearest ? fmt::format("did you mean {}?", *nearest)
                        : "use one of " + Join({known.begin(), known.end()}, ", "));
}

Result<std::unique_ptr<pb::Message>> ParseRequest(const pb::MethodDescriptor& method,
                                                  std::string_view json) {
  auto request = NewMessage(method.input_type());
  const std::string text = CSI_TRY(DecodeTextFile(json));
  if (Trim(text).empty()) return request;
  if (const auto syntax = ParseJson(text); !syntax) return syntax.error().While("the request");
  const auto status = pb::util::JsonStringToMessage(text, request.get());
  if (status.ok()) return request;
  // Protobuf goes on to quote the value, which can be a secret.
  const std::string reason(status.message());
  return Usage("the JSON is no {}: {}", method.input_type()->name(),
               reason.substr(0, std::min(reason.find(" value "), reason.find('\n'))));
}

// Rewrites every string of `message`, at any depth. `within` is the field that holds the string,
// or its map.
void RewriteStrings(pb::Message& message, const pb::FieldDescriptor* map,
                    const std::function<std::string(const pb::FieldDescriptor& within,
                                                    const std::string& text)>& rewrite) {
  const pb::Reflection& fields = *message.GetReflection();
  std::vector<const pb::FieldDescriptor*> present;
  fields.ListFields(message, &present);
  for (const pb::FieldDescriptor* field : present) {
    const bool is_string = field->cpp_type() == pb::FieldDescriptor::CPPTYPE_STRING;
    if (!is_string && field->cpp_type() != pb::FieldDescriptor::CPPTYPE_MESSAGE) continue;
    if (map != nullptr && field->name() == "key") continue;
    const pb::FieldDescriptor& within = map != nullptr ? *map : *field;
    if (!field->is_repeated() && is_string) {
      fields.SetString(&message, field, rewrite(within, fields.GetString(message, field)));
    } else if (!field->is_repeated()) {
      RewriteStrings(*fields.MutableMessage(&message, field), nullptr, rewrite);
    }
    for (int i = 0; field->is_repeated() && i < fields.FieldSize(message, field); ++i) {
      if (is_string) {
        fields.SetRepeatedString(&message, field, i,
                                 rewrite(within, fields.GetRepeatedString(message, field, i)));
      } else {
        RewriteStrings(*fields.MutableRepeatedMessage(&message, field, i),
                       field->is_map() ? field : nullptr, rewrite);
      }
    }
  }
}

Result<void> AddSecrets(pb::Message& request, const Secrets& secrets) {
  const pb::FieldDescriptor* field = request.GetDescriptor()->FindFieldByName("secrets");
  for (const auto& [key, value] : secrets.Reveal()) {
    if (field == nullptr) return Usage("{} takes no secrets", request.GetDescriptor()->name());
    pb::Message* entry = request.GetReflection()->AddMessage(&request, field);
    entry->GetReflection()->SetString(entry, entry->GetDescriptor()->map_key(), key);
    entry->GetReflection()->SetString(entry, entry->GetDescriptor()->map_value(), value);
  }
  return {};
}

std::string ToJson(const pb::Message& message, bool indented) {
  pb::util::JsonPrintOptions options;
  options.add_whitespace = indented;
  std::string json;
  std::ignore = pb::util::MessageToJsonString(message, &json, options);
  return std::string(Trim(json));
}

struct Redactors {
  Redactor of_secrets;
  Redactor of_all;
};

// Logs the request without its sensitive values, and gives those.
Redactors LogRequest(const pb::Message& request, bool reveals) {
  Redactors redactors;
  const auto shown = NewMessage(request.GetDescriptor());
  shown->CopyFrom(request);
  RewriteStrings(*shown, nullptr, [&](const pb::FieldDescriptor& field, const std::string& text) {
    if (field.options().GetExtension(csi::v1::csi_secret)) {
      const Secrets secret(StringMap{{"", text}});
      redactors.of_secrets.AddSecrets(secret);
      redactors.of_all.AddSecrets(secret);
    } else if (!reveals && field.name() == "mount_flags") {
      redactors.of_all.AddMountFlags({text});
    } else if (!reveals &&
               (field.name().ends_with("_context") || field.name().ends_with("parameters"))) {
      redactors.of_all.AddContext({{"", text}});
    } else {
      return text;
    }
    return std::string("[redacted]");
  });
  Log(LogLevel::kDebug, "{} {}", request.GetDescriptor()->name(), ToJson(*shown, false));
  return redactors;
}

}  // namespace

Result<bool> CheckMethodCall(std::string_view method, std::string_view json) {
  const pb::MethodDescriptor* found = CSI_TRY(FindMethod(method));
  CSI_TRY(ParseRequest(*found, json));
  const std::string_view name = found->name();
  return name.find("Get") == std::string::npos && name != "Probe" && !name.starts_with("List") &&
         !name.starts_with("Validate");
}

Result<std::string> CsiPlugin::CallMethod(std::string_view method, std::string_view json,
                                          const Secrets& secrets, const Call& call,
                                          bool reveals) const {
  const pb::MethodDescriptor* found = CSI_TRY(FindMethod(method));
  const auto request = CSI_TRY(ParseRequest(*found, json));
  CSI_TRY(AddSecrets(*request, secrets));
  const Redactors redactors = LogRequest(*request, reveals);

  const auto reply = NewMessage(found->output_type());
  ReportProgress(call, fmt::format("{} from {}", found->name(), name()));
  const grpc::Status status = InvokeMethod(connection_->channel(), *found, *request, *reply, call);
  if (!status.ok()) {
    Error error = ToError(found->name(), status, call);
    error.message = redactors.of_all.Redact(error.message);
    return error;
  }
  RewriteStrings(*reply, nullptr, [&](const pb::FieldDescriptor&, const std::string& text) {
    return redactors.of_secrets.Redact(text);
  });
  return ToJson(*reply, true);
}

}  // namespace csi_shim
