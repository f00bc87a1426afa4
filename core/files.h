#pragma once

#include <filesystem>
#include <fstream>
#include <functional>
#include <string>

namespace parity {

using Path = std::filesystem::path;

// All of these throw InputError.

std::ifstream open_for_reading(const Path& path);

// A small text file as UTF-8 without a byte-order mark, whether it was saved as UTF-8 or UTF-16.
std::string read_text(const Path& path);

void make_folder(const Path& path);

// The file at `path` is either the old one or the whole new one, whenever the process ends.
void write_atomically(const Path& path, const std::function<void(std::ostream&)>& write);

}  // namespace parity
