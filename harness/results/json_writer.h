#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <rapidjson/prettywriter.h>
#include <rapidjson/stringbuffer.h>

#include "reports/markup.h"

namespace parity {

// For small objects. It compiles in a fraction of the time that nlohmann-json takes.
class JsonWriter {
 public:
  JsonWriter() {
    writer_.SetIndent(' ', 2);
    writer_.StartObject();
  }

  void begin(std::string_view key) { with_key(key).StartObject(); }
  void end() { writer_.EndObject(); }
  void flag(std::string_view key, bool value) { with_key(key).Bool(value); }

  void number(std::string_view key, std::optional<std::int64_t> value) {
    value ? with_key(key).Int64(*value) : with_key(key).Null();
  }

  // Empty text is null.
  void text(std::string_view key, std::string_view value) {
    const std::string valid = markup::valid_utf8(value);
    valid.empty() ? with_key(key).Null() : with_key(key).String(valid.data(), valid.size());
  }

  void object(std::string_view key, std::string_view json) {
    with_key(key).RawValue(json.data(), json.size(), rapidjson::kObjectType);
  }

  std::string finish() {
    end();
    return buffer_.GetString();
  }

 private:
  using Writer = rapidjson::PrettyWriter<rapidjson::StringBuffer>;

  Writer& with_key(std::string_view key) {
    const std::string valid = markup::valid_utf8(key);
    writer_.Key(valid.data(), valid.size());
    return writer_;
  }

  rapidjson::StringBuffer buffer_;
  Writer writer_{buffer_};
};

}  // namespace parity
