#pragma once

#include <stdexcept>
#include <string>

namespace parity {

// A place in the user's input: a file, or a command-line argument as it was typed.
struct Location {
  Location() = default;
  Location(std::string source_name, int line_number = 0)
      : source(std::move(source_name)), line(line_number) {}

  std::string source;
  int line = 0;  // 0 where the source has no lines
};

std::string to_string(const Location& where);

struct Problem {
  Location where;
  std::string cause;
  std::string remedy;
};

// Something that the user can put right. Mistakes of our own are std::logic_error.
class InputError : public std::runtime_error {
 public:
  explicit InputError(Problem problem);

  const Problem& problem() const { return problem_; }

 private:
  Problem problem_;
};

// For a case's reason. An InputError's own text has its remedy on a second line.
std::string in_one_line(const std::exception& error);

}  // namespace parity
