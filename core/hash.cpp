#include "core/hash.h"

#include <xxhash.h>

namespace parity {

std::uint64_t hash_more(std::uint64_t state, std::string_view text) {
  return XXH64(text.data(), text.size(), state);
}

std::uint64_t hash_more(std::uint64_t state, std::uint64_t number) {
  return XXH64(&number, sizeof number, state);
}

}  // namespace parity
