#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <string_view>

// The fields of an encoded Protocol Buffers message, without a schema.
namespace parity::logs::protobuf {

class Malformed : public std::exception {};

enum class Wire : std::uint8_t { varint = 0, fixed64 = 1, bytes = 2, fixed32 = 5 };

constexpr std::uint64_t tag(std::uint64_t field, Wire wire) {
  return (field << 3) | static_cast<std::uint64_t>(wire);
}

struct Field {
  std::uint64_t tag = 0;
  std::uint64_t number = 0;  // of a varint
  std::string_view bytes;    // of the other wire types
};

class Message {
 public:
  explicit Message(std::string_view bytes) : rest_(bytes) {}

  // Throws Malformed.
  std::optional<Field> next() {
    if (rest_.empty()) return std::nullopt;
    const std::uint64_t key = take_varint();
    if (key >> 3 == 0 || key >> 32 != 0) throw Malformed();
    switch (static_cast<Wire>(key & 7)) {
      case Wire::varint:
        return Field{.tag = key, .number = take_varint()};
      case Wire::fixed64:
        return Field{.tag = key, .bytes = take(8)};
      case Wire::bytes:
        return Field{.tag = key, .bytes = take(take_varint())};
      case Wire::fixed32:
        return Field{.tag = key, .bytes = take(4)};
    }
    throw Malformed();
  }

 private:
  std::string_view take(std::uint64_t size) {
    if (size > rest_.size()) throw Malformed();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::uint64_t take_varint() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const std::uint64_t byte = static_cast<unsigned char>(take(1).front());
      value |= (byte & 0x7F) << shift;
      if (byte < 0x80) return value;
    }
    throw Malformed();
  }

  std::string_view rest_;
};

}  // namespace parity::logs::protobuf
