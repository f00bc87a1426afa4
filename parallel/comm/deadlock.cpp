#include "parallel/comm/deadlock.h"

#include <fmt/format.h>

#include "core/text.h"

namespace parity {
namespace {

std::string describe_deadlock(const std::vector<StuckCall>& stuck) {
  constexpr Index kMostShown = 4;
  std::vector<std::string> waits;
  for (const auto& [call, awaited] :
       std::span(stuck).first(std::min(kMostShown, std::ssize(stuck)))) {
    waits.push_back(fmt::format("{} and waits for {}", describe(call), describe_ranks(awaited)));
  }
  if (std::ssize(stuck) > kMostShown) {
    waits.push_back(counted(std::ssize(stuck) - kMostShown, "more waiting rank"));
  }
  return fmt::format("no rank can advance: {}", fmt::join(waits, "; "));
}

}  // namespace

Deadlock::Deadlock(std::vector<StuckCall> stuck)
    : std::runtime_error(describe_deadlock(stuck)), stuck_(std::move(stuck)) {}

}  // namespace parity
