#include "core/environment.h"

#include <charconv>
#include <cstdlib>

#include "core/error.h"

namespace parity {

std::optional<std::string> environment(const std::string& name) {
  const char* value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe): it only reads
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::optional<int> environment_number(const std::string& name) {
  const auto text = environment(name);
  if (!text) return std::nullopt;
  int number = 0;
  const char* end = text->data() + text->size();
  const auto [stop, error] = std::from_chars(text->data(), end, number);
  if (error != std::errc() || stop != end || number < 0) {
    throw InputError({{name + "=" + *text},
                      "the environment variable is not a whole number from 0",
                      "correct it, or unset it"});
  }
  return number;
}

}  // namespace parity
