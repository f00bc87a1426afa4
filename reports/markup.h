#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// A user's text on its way into XML or Markdown. It stays text there, and is cut with "…" where
// it takes more than `most` bytes before escaping.
namespace parity::markup {

// Replaces each byte that is not part of a UTF-8 character with U+FFFD.
std::string valid_utf8(std::string_view text);

// One line of UTF-8, with the characters that drive a terminal, reorder text or are barred from
// XML spelled out.
std::string one_line(std::string_view text, std::size_t most);

// For an element or an attribute in double quotes.
std::string xml(std::string_view text, std::size_t most);

// The same for an element whose line ends stay.
std::string xml_lines(std::string_view text, std::size_t most_in_a_line);

// A Markdown code span, the one place where GitHub makes no link, mention or emoji.
std::string code(std::string_view text, std::size_t most);

// A Markdown sentence. Its plain words stay plain, and the others become code spans.
std::string prose(std::string_view text, std::size_t most);

// A Markdown code block. It must follow a paragraph and an empty line.
std::string code_block(std::string_view text, std::size_t most_in_a_line);

// Markdown from code() or prose(), made fit for a cell of a table.
std::string cell(std::string_view markdown);

}  // namespace parity::markup
