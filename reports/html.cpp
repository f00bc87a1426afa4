#include "reports/html.h"

#include <fmt/core.h>

#include "reports/json.h"
#include "reports/page/files.h"

namespace parity {
namespace {

// Without a `<`, no text can end the script element or open a comment in it.
std::string for_a_script(std::string_view json) {
  std::string text;
  for (std::size_t at = json.find('<'); at != std::string_view::npos; at = json.find('<')) {
    text.append(json.substr(0, at)).append("\\u003c");
    json.remove_prefix(at + 1);
  }
  return text.append(json);
}

std::string_view headline(const RunResult& result) {
  if (result.pending.empty()) return name_of(result.verdict());
  return result.verdict() == Verdict::fail ? "fail, unfinished" : "unfinished";
}

}  // namespace

std::string to_html(const RunResult& result) {
  return fmt::format(fmt::runtime(page_template()), fmt::arg("verdict", headline(result)),
                     fmt::arg("style", page_style()),
                     fmt::arg("result", for_a_script(to_compact_json(result))),
                     fmt::arg("script", page_script()));
}

}  // namespace parity
