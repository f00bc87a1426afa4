#pragma once

#include <cstdint>
#include <string_view>

namespace parity {

// Extends the hash `state` with more data. The order of the calls matters.
std::uint64_t hash_more(std::uint64_t state, std::string_view text);
std::uint64_t hash_more(std::uint64_t state, std::uint64_t number);

}  // namespace parity
