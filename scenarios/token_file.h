#pragma once

#include <cstdint>
#include <vector>

#include "core/dtype.h"
#include "core/files.h"

namespace parity {

// The first `most` token ids of a file, or all of them if it has fewer. Its content tells whether
// it is a NumPy .npy file, a shard of llm.c, bare integers of 16, 32 or 64 bits, or text. Throws
// InputError, also for an id outside the vocabulary.
std::vector<std::int32_t> read_token_file(const Path& path, Index most, Index vocab_size);

}  // namespace parity
