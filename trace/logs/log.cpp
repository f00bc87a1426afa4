#include "trace/logs/log.h"

#include "trace/logs/readers.h"

namespace parity {
namespace {

struct Signature {
  std::string_view start;
  std::string_view what;
  std::string_view remedy;
};

constexpr std::string_view kUnpack = "unpack it first";
constexpr std::string_view kGiveLog = "give the trainer's output, or its metrics as CSV";
constexpr std::string_view kPickle = "a Python pickle, such as a Flight Recorder dump";
constexpr std::array<Signature, 10> kOtherFiles{{
    {"\x1F\x8B", "compressed with gzip", kUnpack},
    {"\x28\xB5\x2F\xFD", "compressed with zstd", kUnpack},
    {"\xFD\x37zXZ", "compressed with xz", kUnpack},
    {"PK\x03\x04", "a zip archive, a spreadsheet or a checkpoint", kGiveLog},
    {"\xD0\xCF\x11\xE0", "a spreadsheet", kGiveLog},
    {"\x89HDF", "an HDF5 file, such as a part of a trace", kGiveLog},
    {":W&B", "W&B's own record of a run", "export the loss's chart as CSV"},
    {"\x80\x02", kPickle, kGiveLog},
    {"\x80\x04", kPickle, kGiveLog},
    {"\x80\x05", kPickle, kGiveLog},
}};

}  // namespace

Log read_log(std::istream& bytes, const std::string& name, const LogOptions& options) {
  logs::Collector collector(name, options);
  std::string start(logs::kEventHeaderBytes, '\0');
  start.resize(bytes.read(start.data(), std::ssize(start)).gcount());
  if (start.empty()) collector.reject(0, "the file is empty", "check that the run has started");
  if (logs::is_event_header(start)) {
    logs::read_events(start, bytes, collector);
    return collector.finish();
  }
  for (const auto& [signature, what, remedy] : kOtherFiles) {
    if (start.starts_with(signature)) {
      collector.reject(0, "the file is " + std::string(what), std::string(remedy));
    }
  }
  logs::TextSource source(bytes, name, start);
  if (logs::starts_as_json(source.ahead())) {
    logs::read_json(source, collector);
  } else if (!logs::read_table(source, collector)) {
    logs::read_console(source, collector);
  }
  return collector.finish();
}

Log read_log(const Path& path, const LogOptions& options) {
  std::ifstream file = open_for_reading(path);
  return read_log(file, path.string(), options);
}

}  // namespace parity
