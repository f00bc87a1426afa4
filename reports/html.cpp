// RapidJSON copies the result because it streams: a result can be hundreds of megabytes long.
#include "reports/html.h"

#include <algorithm>

#include <fmt/core.h>
#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>
#include <rapidjson/writer.h>

#include "compare/result.h"
#include "core/error.h"
#include "reports/page/files.h"

namespace parity {
namespace {

// RapidJSON sets the names of these two classes' methods.
// NOLINTBEGIN(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)

// JSON inside a script element. Without a `<`, no text can end the element or open a comment.
struct ScriptText {
  using Ch = char;

  void Put(char c) {
    if (c == '<') {
      text += "\\u003c";
    } else {
      text += c;
    }
  }
  void Flush() {}

  std::string text;
};

// Copies a result without its indentation, and notes its verdict on the way.
class ResultCopier : public rapidjson::Writer<ScriptText> {
 public:
  using Writer::Writer;

  bool Key(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    if (at_top_level()) field_.assign(text, size);
    return Writer::Key(text, size);
  }
  bool String(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    if (at_top_level() && field_ == "verdict") verdict_.assign(text, size);
    return Writer::String(text, size);
  }
  bool Bool(bool value) {
    if (at_top_level() && field_ == "finished") finished_ = value;
    return Writer::Bool(value);
  }
  bool RawNumber(const char* digits, rapidjson::SizeType size, bool /*copy*/) {
    return RawValue(digits, size, rapidjson::kNumberType);
  }

  // Words of our own, which need no escaping. Empty if the result has no verdict.
  std::string headline() const {
    using enum Verdict;
    for (const Verdict known : {pass, fail, inconclusive, error}) {
      if (verdict_ != name_of(known)) continue;
      if (finished_) return verdict_;
      return known == fail ? "fail, unfinished" : "unfinished";
    }
    return "";
  }

 private:
  bool at_top_level() const { return level_stack_.GetSize() == sizeof(Level); }

  std::string field_;
  std::string verdict_;
  bool finished_ = true;
};

// NOLINTEND(readability-identifier-naming, bugprone-derived-method-shadowing-base-method)

InputError not_a_result(std::string cause, int line = 0) {
  return InputError({{"result.json", line}, std::move(cause), "give a result that parity wrote"});
}

}  // namespace

std::string to_html(std::string_view result_json) {
  constexpr unsigned kFlags =
      rapidjson::kParseIterativeFlag | rapidjson::kParseNumbersAsStringsFlag;
  rapidjson::MemoryStream input(result_json.data(), result_json.size());
  ScriptText embedded;
  ResultCopier copier(embedded);
  const rapidjson::ParseResult parsed = rapidjson::Reader().Parse<kFlags>(input, copier);
  if (parsed.IsError()) {
    const auto line = 1 + std::ranges::count(result_json.substr(0, parsed.Offset()), '\n');
    throw not_a_result(fmt::format("not JSON: {}", rapidjson::GetParseError_En(parsed.Code())),
                       static_cast<int>(line));
  }
  const std::string headline = copier.headline();
  if (headline.empty()) throw not_a_result("it has no verdict");
  return fmt::format(fmt::runtime(page_template()), fmt::arg("verdict", headline),
                     fmt::arg("style", page_style()), fmt::arg("result", embedded.text),
                     fmt::arg("script", page_script()));
}

}  // namespace parity
