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

std::string in_one_line(const std::exception& error) {
  const auto* input = dynamic_cast<const InputError*>(&error);
  if (input == nullptr) return error.what();
  const auto& [where, cause, remedy] = input->problem();
  return fmt::format("{}: {}; {}", to_string(where), cause, remedy);
}

}  // namespace parity
