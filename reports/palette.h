#pragma once

#include <cstdio>

#include <unistd.h>

#include "compare/result.h"
#include "core/environment.h"

namespace parity {

// Whether a stream is a terminal that takes control sequences. mpirun gives its processes one
// even where its own output goes to a file.
inline bool is_terminal(std::FILE* stream) {
  if (environment("OMPI_COMM_WORLD_SIZE")) return false;
  return stream != nullptr && isatty(fileno(stream)) == 1 && environment("TERM") != "dumb";
}

// Colours for a terminal, unless NO_COLOR forbids them. By default there are none.
class Palette {
 public:
  Palette() = default;
  explicit Palette(std::FILE* stream)
      : colours_(is_terminal(stream) && environment("NO_COLOR").value_or("").empty()) {}

  std::string paint(std::string_view text, Verdict like) const {
    constexpr std::array<std::string_view, 5> kCodes{"32", "1;31", "33", "2", "31"};
    if (!colours_) return std::string(text);
    return std::string("\x1b[")
        .append(kCodes.at(static_cast<int>(like)))
        .append("m")
        .append(text)
        .append("\x1b[0m");
  }

  std::string paint(Verdict verdict) const { return paint(name_of(verdict), verdict); }

 private:
  bool colours_ = false;
};

}  // namespace parity
