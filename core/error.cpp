#include "core/error.h"

#include <fmt/core.h>

#include "core/text.h"

namespace parity {

std::string to_string(const Location& where) {
  return where.line > 0 ? fmt::format("{}:{}", where.source, where.line) : where.source;
}

InputError::InputError(Problem problem)
    : std::runtime_error(fmt::format("{}: error: {}\n  fix: {}",
                                     printable(to_string(problem.where)), printable(problem.cause),
                                     printable(problem.remedy))),
      problem_(std::move(problem)) {}

}  // namespace parity
