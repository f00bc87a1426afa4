// TensorBoard's event files: TFRecord frames around the Event messages of event.proto.

#include <algorithm>

#include <boost/crc.hpp>
#include <fmt/core.h>
#include <protozero/pbf_reader.hpp>

#include "trace/logs/names.h"
#include "trace/logs/readers.h"

namespace parity::logs {
namespace {

using protozero::pbf_reader;
using protozero::tag_and_type;
using Wire = protozero::pbf_wire_type;

constexpr std::uint64_t kLargestRecord = 1 << 24;

template <typename T>
T little_endian(std::string_view bytes) {
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

// The last four bytes are the masked CRC-32C of the rest.
bool is_intact(std::string_view bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size() - 4);
  const std::uint32_t sum = crc.checksum();
  return ((sum >> 15) | (sum << 17)) + 0xA282EAD8U ==
         little_endian<std::uint32_t>(bytes.substr(bytes.size() - 4));
}

std::string_view take_bytes(pbf_reader& message) {
  const protozero::data_view view = message.get_view();
  return {view.data(), view.size()};
}

// A TensorProto of one float or double.
std::optional<Number> scalar_in(pbf_reader tensor) {
  constexpr int kFloat = 1;
  constexpr int kDouble = 2;
  int dtype = 0;
  std::string_view bytes;
  while (tensor.next()) {
    switch (tensor.tag_and_type()) {
      case tag_and_type(1, Wire::varint):
        dtype = tensor.get_enum();
        break;
      case tag_and_type(4, Wire::length_delimited):  // tensor_content
      case tag_and_type(5, Wire::length_delimited):  // float_val
      case tag_and_type(6, Wire::length_delimited):  // double_val
        bytes = take_bytes(tensor);
        break;
      default:
        tensor.skip();
    }
  }
  if (dtype == kFloat && bytes.size() == 4) {
    return Number{little_endian<float>(bytes), Notation::float32};
  }
  if (dtype == kDouble && bytes.size() == 8) {
    return Number{little_endian<double>(bytes), Notation::float64};
  }
  return std::nullopt;
}

void read_value(pbf_reader value, double step, Names& names, Collector& collector) {
  std::string_view tag;
  std::optional<Number> number;
  while (value.next()) {
    switch (value.tag_and_type()) {
      case tag_and_type(1, Wire::length_delimited):
        tag = take_bytes(value);
        break;
      case tag_and_type(2, Wire::fixed32):
        number = Number{value.get_float(), Notation::float32};
        break;
      case tag_and_type(8, Wire::length_delimited):
        number = scalar_in(value.get_message());
        break;
      default:
        value.skip();
    }
  }
  if (!number) return;
  if (tag == "train/epoch") collector.log().interval_means = true;  // Hugging Face's Trainer
  if (tag == "hp_metric") collector.log().numbering = Numbering::from_zero;  // Lightning
  const Key& key = names.key(tag);
  if (key.is_metric() && names.admits(key)) {
    collector.add(static_cast<Metric>(key.role), step, *number, {});
  }
}

void read_event(pbf_reader event, Names& names, Collector& collector) {
  double step = 0;
  pbf_reader summary;
  while (event.next()) {
    if (event.tag_and_type() == tag_and_type(2, Wire::varint)) {
      step = static_cast<double>(event.get_int64());
    } else if (event.tag_and_type() == tag_and_type(5, Wire::length_delimited)) {
      summary = event.get_message();
    } else {
      event.skip();
    }
  }
  while (summary.next(1, Wire::length_delimited)) {
    read_value(summary.get_message(), step, names, collector);
  }
}

// False where the file ends first.
bool read_exactly(std::istream& bytes, std::string& buffer, std::uint64_t size) {
  buffer.resize(size);
  return static_cast<bool>(bytes.read(buffer.data(), std::ssize(buffer)));
}

}  // namespace

bool is_event_header(std::string_view bytes) {
  return bytes.size() == kEventHeaderBytes && is_intact(bytes);
}

void read_events(std::string header, std::istream& bytes, Collector& collector) {
  collector.log().format = "TensorBoard events";
  Names names(collector);
  std::string body;
  for (std::int64_t record = 1;; ++record) {
    const auto reject = [&] {
      collector.reject(0, fmt::format("record {} is damaged", record), "copy the file again");
    };
    if (!is_event_header(header)) reject();
    const auto size = little_endian<std::uint64_t>(header);
    if (size > kLargestRecord) {
      collector.count(Oddity::huge_record, 0);
      bytes.ignore(static_cast<std::streamsize>(std::min(size, std::uint64_t{1} << 60) + 4));
    } else if (read_exactly(bytes, body, size + 4)) {
      if (!is_intact(body)) reject();
      try {
        read_event({body.data(), size}, names, collector);
      } catch (const protozero::exception&) {
        reject();
      }
    }
    if (bytes.good() && bytes.peek() == std::istream::traits_type::eof() && !bytes.bad()) break;
    if (!read_exactly(bytes, header, kEventHeaderBytes)) {
      if (bytes.bad()) reject();
      collector.count(Oddity::cut, 0);
      break;
    }
  }
  names.finish();
}

}  // namespace parity::logs
