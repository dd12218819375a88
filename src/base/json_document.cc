#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/document_builder.h"
#include "base/text.h"

namespace csi_shim {
namespace {

class JsonEvents final : public nlohmann::json_sax<nlohmann::json> {
 public:
  explicit JsonEvents(const std::string& text) : text_(text), stream_(text) {}

  Result<DocumentNode> Parse() && {
    nlohmann::json::sax_parse(stream_, this);
    return std::move(builder_).Finish();
  }

  bool null() override { return Add({}); }
  bool boolean(bool value) override { return AddText(value ? "true" : "false", false); }
  bool number_integer(number_integer_t value) override {
    // Only a number with a minus sign comes here.
    return AddText(value == 0 ? "-0" : std::to_string(value), false);
  }
  bool number_unsigned(number_unsigned_t value) override {
    return AddText(std::to_string(value), false);
  }
  bool number_float(number_float_t /*value*/, const string_t& written) override {
    return AddText(written, false);
  }
  bool string(string_t& value) override { return AddText(value, true); }
  bool key(string_t& value) override { return AddText(value, true); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return Open(DocumentNode::Kind::kMap); }
  bool start_array(std::size_t /*size*/) override { return Open(DocumentNode::Kind::kList); }
  bool end_object() override { return builder_.Close() != nullptr; }
  bool end_array() override { return builder_.Close() != nullptr; }

  // The library's own message quotes the input, which can be a secret.
  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& /*problem*/) override {
    builder_.Fail(Line(),
                  position > text_.size() ? "the JSON is cut short" : "it is not valid JSON");
    return false;
  }

 private:
  // The line of the last character that the parser has taken.
  int Line() {
    const std::streamoff taken = stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    for (; counted_ + 1 < taken; ++counted_) line_ += text_[counted_] == '\n' ? 1 : 0;
    return line_;
  }

  bool Add(DocumentNode node) {
    node.line = Line();
    builder_.Add(std::move(node));
    return builder_.ok();
  }

  bool AddText(std::string text, bool quoted) {
    return Add({.kind = DocumentNode::Kind::kText, .text = std::move(text), .quoted = quoted});
  }

  bool Open(DocumentNode::Kind kind) {
    builder_.Open(kind, Line());
    return builder_.ok();
  }

  std::string_view text_;
  std::istringstream stream_;
  std::streamoff counted_ = 0;
  int line_ = 1;
  DocumentBuilder builder_;
};

}  // namespace

Result<DocumentNode> ParseJson(std::string_view bytes) {
  const std::string text = CSI_TRY(DecodeTextFile(bytes));
  if (Trim(text).empty()) return Usage("line 1: it is empty");
  return JsonEvents(text).Parse();
}

}  // namespace csi_shim
