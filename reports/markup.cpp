#include "reports/markup.h"

#include <algorithm>
#include <bitset>
#include <vector>

#include <fmt/core.h>
#include <rapidjson/encodings.h>
#include <rapidjson/memorystream.h>

namespace parity::markup {
namespace {

struct Character {
  unsigned code = 0;
  std::string_view bytes;
};

Character take_character(std::string_view& text) {
  rapidjson::MemoryStream stream(text.data(), text.size());
  unsigned code = 0;
  const bool valid = rapidjson::UTF8<>::Decode(stream, &code);
  const std::string_view bytes = text.substr(0, valid ? stream.Tell() : 1);
  text.remove_prefix(bytes.size());
  return valid ? Character{code, bytes} : Character{0xFFFD, "\uFFFD"};
}

bool is_control(unsigned code) {
  return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069) || code == 0xFFFE || code == 0xFFFF;
}

std::vector<std::string_view> pieces(std::string_view text, char separator) {
  std::vector<std::string_view> all;
  while (!text.empty()) {
    all.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(text.size(), all.back().size() + 1));
  }
  return all;
}

// Only a run of as many backticks as opened it ends a span.
std::string span(std::string_view line) {
  if (line.empty()) return "";
  std::bitset<80> taken;  // GitHub opens no span with more
  for (std::size_t at = line.find('`'); at < line.size(); at = line.find('`', at)) {
    const std::size_t run = std::min(line.find_first_not_of('`', at), line.size()) - at;
    if (run < taken.size()) taken.set(run);
    at += run;
  }
  std::string fence = "`";
  while (taken.test(fence.size())) fence += '`';
  const bool padded = taken.any() || line.front() == '`' || line.back() == '`' ||
                      (line.front() == ' ' && line.back() == ' ');
  return fmt::format("{0}{1}{2}{1}{0}", fence, padded ? " " : "", line);
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// Whether a word means nothing to Markdown or to GitHub, even at the start of a line.
bool is_plain(std::string_view word) {
  if (word.starts_with('-') || word.starts_with('+')) return false;
  for (std::size_t i = 0; i < word.size(); ++i) {
    const char c = word[i];
    const bool last = i + 1 == word.size();
    const bool letter = ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || (c & 0x80) != 0;
    const bool stop = (c == '.' || c == ':') && last;
    const bool point = c == '.' && !last && i > 0 && is_digit(word[i - 1]) && is_digit(word[i + 1]);
    const bool dash = c == '-' && (word[i - 1] | 0x20) != 'h';  // GH-12 links to an issue
    const bool mark = std::string_view(",;'\"()%=+?").find(c) != std::string_view::npos;
    if (!(letter || is_digit(c) || stop || point || dash || mark)) return false;
  }
  return true;
}

bool numbers_a_list(std::string_view word) {
  return (word.ends_with('.') || word.ends_with(')')) &&
         std::all_of(word.begin(), word.end() - 1, is_digit);
}

}  // namespace

std::string valid_utf8(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    const auto ascii = std::ranges::find_if(text, [](char c) { return (c & 0x80) != 0; });
    out.append(text.begin(), ascii);
    text.remove_prefix(ascii - text.begin());
    if (!text.empty()) out += take_character(text).bytes;
  }
  return out;
}

std::string one_line(std::string_view text, std::size_t most) {
  std::string out;
  while (!text.empty()) {
    const std::size_t before = out.size();
    const auto [code, bytes] = take_character(text);
    if (!is_control(code)) {
      out += bytes;
    } else {
      out += code < 0x80 ? fmt::format("\\x{:02x}", code) : fmt::format("\\u{:04x}", code);
    }
    if (out.size() > most) return out.substr(0, before) + "…";
  }
  return out;
}

std::string xml(std::string_view text, std::size_t most) {
  std::string out;
  for (const char c : one_line(text, most)) {
    const bool special = c == '<' || c == '>' || c == '&' || c == '"';
    out += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return out;
}

std::string xml_lines(std::string_view text, std::size_t most_in_a_line) {
  std::string out;
  for (const std::string_view line : pieces(text, '\n')) out += xml(line, most_in_a_line) + "\n";
  return out;
}

std::string code(std::string_view text, std::size_t most) { return span(one_line(text, most)); }

std::string prose(std::string_view text, std::size_t most) {
  const std::string line = one_line(text, most);
  std::string out;
  for (const std::string_view word : pieces(line, ' ')) {
    if (word.empty()) continue;
    const bool plain = is_plain(word) && !(out.empty() && numbers_a_list(word));
    if (!out.empty()) out += ' ';
    // The punctuation of the sentence stays outside the span.
    const std::size_t end = plain ? 0 : std::max<std::size_t>(1, word.find_last_not_of(",;:") + 1);
    out.append(span(word.substr(0, end))).append(word.substr(end));
  }
  return out;
}

// An indented block, unlike a fenced one, cannot be ended by what is in it.
std::string code_block(std::string_view text, std::size_t most_in_a_line) {
  std::string out;
  for (const std::string_view line : pieces(text, '\n')) {
    out += fmt::format("    {}\n", one_line(line, most_in_a_line));
  }
  return out;
}

std::string cell(std::string_view markdown) {
  std::string out;
  for (const char c : markdown) out += c == '|' ? "\\|" : std::string(1, c);
  return out;
}

}  // namespace parity::markup
