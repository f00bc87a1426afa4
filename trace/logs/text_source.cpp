#include "trace/logs/text_source.h"

#include <algorithm>
#include <cerrno>
#include <istream>

#include <iconv.h>

#include "core/error.h"

namespace parity::logs {
namespace {

constexpr std::size_t kBlockBytes = 1 << 16;
constexpr std::size_t kHeadBytes = 1 << 18;
constexpr std::size_t kLongestLine = 1 << 22;

const char* utf16_kind(std::string_view start) {
  if (start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF")) return "UTF-16";
  if (start.size() < 4) return nullptr;
  if (start[0] != 0 && start[1] == 0 && start[2] != 0 && start[3] == 0) return "UTF-16LE";
  if (start[0] == 0 && start[1] != 0 && start[2] == 0 && start[3] != 0) return "UTF-16BE";
  return nullptr;
}

}  // namespace

TextSource::TextSource(std::istream& bytes, std::string name, std::string start)
    : bytes_(bytes), name_(std::move(name)), utf16_(nullptr, iconv_close), raw_(std::move(start)) {
  read_raw();
  if (const char* kind = utf16_kind(raw_)) utf16_.reset(iconv_open("UTF-8", kind));
  while (!exhausted_ && text_.size() < kHeadBytes) fill();
  while (ahead().starts_with("\xEF\xBB\xBF")) at_ += 3;
}

void TextSource::read_raw() {
  const std::size_t held = raw_.size();
  raw_.resize(held + kBlockBytes);
  raw_.resize(held + bytes_.read(raw_.data() + held, kBlockBytes).gcount());
  if (bytes_.bad()) throw InputError({{name_}, "cannot read the file", "check its disk"});
}

void TextSource::fill() {
  text_.erase(0, at_);
  at_ = 0;
  exhausted_ = !bytes_;
  if (utf16_) {
    const std::size_t held = text_.size();
    std::size_t in_left = raw_.size();
    std::size_t out_left = 2 * in_left;
    text_.resize(held + out_left);
    char* in = raw_.data();
    char* out = text_.data() + held;
    errno = 0;
    iconv(utf16_.get(), &in, &in_left, &out, &out_left);
    if (in_left > 0 && errno == EILSEQ) {
      throw InputError({{name_}, "the file is broken UTF-16", "save it again as UTF-8"});
    }
    text_.resize(text_.size() - out_left);
    raw_.erase(0, raw_.size() - in_left);
  } else {
    text_ += raw_;
    raw_.clear();
  }
  if (!exhausted_) read_raw();
}

std::optional<Line> TextSource::next_line() {
  constexpr std::size_t kStride = 512;  // so that a file without LF is not searched over and over
  for (std::size_t searched = 0;;) {
    const std::string_view rest = ahead();
    const std::string_view part = rest.substr(searched, kStride);
    const std::size_t feed = part.find('\n');
    const std::size_t end = std::min(feed, part.substr(0, feed).find('\r'));
    if (end != std::string_view::npos) {
      const Line line{rest.substr(0, searched + end), line_};
      const bool pair = end + 1 == feed;
      at_ += line.text.size() + (pair ? 2 : 1);
      if (pair || end == feed) line_ = line_after(line_);
      return line;
    }
    searched += part.size();
    if (searched < rest.size()) continue;
    if (exhausted_ || searched > kLongestLine) {
      at_ += searched;
      return rest.empty() ? std::nullopt : std::optional(Line{rest, line_, false});
    }
    fill();
  }
}

std::string_view TextSource::next_block() {
  while (ahead().empty() && !exhausted_) fill();
  const std::string_view block = ahead();
  at_ += block.size();
  return block;
}

}  // namespace parity::logs
