#include "harness/results/provenance.h"

#include <fstream>

#include <fmt/core.h>
#include <sys/utsname.h>

#include "core/machine.h"
#include "core/text.h"
#include "harness/results/build_facts.h"
#include "harness/results/json_writer.h"

namespace parity {
namespace {

// Linux gives no name for many Arm processors.
std::optional<std::string> processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("model name"))
      return std::string(trimmed(line.substr(line.find(':') + 1)));
  }
  return std::nullopt;
}

}  // namespace

Machine this_machine() {
  utsname names{};
  uname(&names);
  return {names.nodename, fmt::format("{} {} {}", names.sysname, names.release, names.machine),
          processor_name().value_or(names.machine), usable_cores()};
}

std::string environment_json() {
  const Machine machine = this_machine();
  JsonWriter json;
  json.text("commit", build_facts::kCommit);
  json.begin("machine");
  json.text("host", machine.host);
  json.text("system", machine.system);
  json.text("processor", machine.processor);
  json.number("cores", machine.cores);
  json.end();
  json.begin("libraries");
  for (const auto& [name, version] : build_facts::kLibraries) {
    json.text(name, *version == '\0' ? "unknown" : version);
  }
  json.end();
  return json.finish();
}

}  // namespace parity
