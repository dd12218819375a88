// The daemon's protocol only grows: every line of protocol.txt stays true of csishim.proto.
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <algorithm>

#include "base/text.h"
#include "support/checkout.h"
#include "support/command.h"

namespace csi_shim::test {
namespace {

namespace protobuf = google::protobuf;

void AddFacts(const protobuf::EnumDescriptor& type, Words& facts) {
  for (int i = 0; i < type.value_count(); ++i) {
    facts.push_back(fmt::format("value {}.{} = {}", type.full_name(), type.value(i)->name(),
                                type.value(i)->number()));
  }
}

std::string FactOf(const protobuf::FieldDescriptor& field) {
  std::string type = field.type_name();
  if (field.message_type() != nullptr) type = field.message_type()->full_name();
  if (field.enum_type() != nullptr) type = field.enum_type()->full_name();
  if (field.is_repeated()) type = "repeated " + type;
  if (field.has_optional_keyword()) type = "optional " + type;
  if (const auto* choice = field.real_containing_oneof()) type += " in " + choice->name();
  return fmt::format("field {} = {}: {}, in JSON {}", field.full_name(), field.number(), type,
                     field.json_name());
}

void AddFacts(const protobuf::Descriptor& message, Words& facts) {
  facts.push_back("message " + message.full_name());
  for (int i = 0; i < message.field_count(); ++i) facts.push_back(FactOf(*message.field(i)));
  for (int i = 0; i < message.nested_type_count(); ++i) AddFacts(*message.nested_type(i), facts);
  for (int i = 0; i < message.enum_type_count(); ++i) AddFacts(*message.enum_type(i), facts);
}

void AddFacts(const protobuf::ServiceDescriptor& service, Words& facts) {
  for (int i = 0; i < service.method_count(); ++i) {
    const protobuf::MethodDescriptor& method = *service.method(i);
    facts.push_back(
        fmt::format("rpc {}: {}{} -> {}{}", method.full_name(),
                    method.client_streaming() ? "stream " : "", method.input_type()->full_name(),
                    method.server_streaming() ? "stream " : "", method.output_type()->full_name()));
  }
}

// All that a client can depend on, a line each.
Words FactsOfProtocol(const std::string& source) {
  const Sandbox sandbox;
  WriteText(sandbox / "csishim.proto", source);
  const ProgramResult compiled =
      RunToEnd({"protoc", "--proto_path", sandbox.path().str(), "--include_imports",
                "--descriptor_set_out", (sandbox / "set").str(), "csishim.proto"});
  protobuf::FileDescriptorSet set;
  if (compiled.exit_code != 0 || !set.ParseFromString(ReadText(sandbox / "set"))) {
    throw std::runtime_error("the protocol is not valid: " + compiled.err);
  }
  protobuf::DescriptorPool pool;
  const protobuf::FileDescriptor* file = nullptr;  // Its imports come before it.
  for (const auto& one : set.file()) file = pool.BuildFile(one);
  if (file == nullptr) throw std::runtime_error("the protocol has no descriptor");

  Words facts;
  for (int i = 0; i < file->service_count(); ++i) AddFacts(*file->service(i), facts);
  for (int i = 0; i < file->message_type_count(); ++i) AddFacts(*file->message_type(i), facts);
  for (int i = 0; i < file->enum_type_count(); ++i) AddFacts(*file->enum_type(i), facts);
  return facts;
}

std::string ProtocolSource() { return ReadText(InCheckout("src/daemon/csishim.proto")); }

Words PromisedFacts() {
  const std::string text = ReadText(InCheckout("tests/compatibility/protocol.txt"));
  Words facts;
  for (const std::string_view line : Split(text, '\n')) {
    if (!line.empty() && !line.starts_with('#')) facts.emplace_back(line);
  }
  return facts;
}

std::string LinesMissingFrom(const Words& all, Words lines) {
  std::erase_if(lines, [&](const std::string& line) { return std::ranges::count(all, line) > 0; });
  return Join(lines, "\n");
}

std::string BrokenPromises(const std::string& source) {
  return LinesMissingFrom(FactsOfProtocol(source), PromisedFacts());
}

TEST(Protocol, OnlyGrows) {
  EXPECT_EQ(BrokenPromises(ProtocolSource()), "") << "Clients depend on these.";
}

TEST(Protocol, WhatIsNewIsPromisedToo) {
  const std::string added = LinesMissingFrom(PromisedFacts(), FactsOfProtocol(ProtocolSource()));
  EXPECT_TRUE(added.empty()) << "Add these lines to protocol.txt:\n" << added;
}

TEST(Protocol, TheGuardCatchesEachKindOfBreak) {
  struct Break {
    std::string_view from, to, names;
  };
  for (const auto& [from, to, names] : std::vector<Break>{
           {"bool prune = 3;", "", "ApplyRequest.prune"},
           {"bool prune = 3;", "bool prune = 1000;", "ApplyRequest.prune"},
           {"bool prune = 3;", "string prune = 3;", "ApplyRequest.prune"},
           {"bool prune = 3;", "bool trim = 3;", "ApplyRequest.prune"},
           {"bool prune = 3;", "repeated bool prune = 3;", "ApplyRequest.prune"},
           {"optional bool attach =", "bool attach =", "MountSpec.attach"},
           {"map<string, string> context", "map<string, bytes> context", "ContextEntry.value"},
           {"RESET = 5;", "RESET = 1000;", "Type.RESET"},
           {"stream WatchEvent", "WatchEvent", "Shim.Watch"},
           {"rpc List(ListRequest) returns (ListResponse);", "", "Shim.List"},
           {"package csishim.v1;", "package csishim.v2;", "csishim.v1.Shim.Mount"}}) {
    EXPECT_THAT(BrokenPromises(ReplaceAll(ProtocolSource(), from, to)), HasSubstr(names)) << to;
  }
}

TEST(Protocol, TheGuardAllowsAnAddition) {
  const std::string grown =
      ReplaceAll(ProtocolSource(), "bool prune = 3;", "bool prune = 3; bool gently = 1000;");
  EXPECT_THAT(FactsOfProtocol(grown), Contains(HasSubstr("ApplyRequest.gently")));
  EXPECT_EQ(BrokenPromises(grown), "");
}

}  // namespace
}  // namespace csi_shim::test
