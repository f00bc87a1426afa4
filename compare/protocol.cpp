#include "compare/protocol.h"

#include <algorithm>

#include <fmt/core.h>

#include "core/text.h"
#include "trace/matcher.h"

namespace parity {
namespace {

Finding finding_at(const Call& call, std::string message, std::vector<int> ranks) {
  std::ranges::sort(ranks);
  const Subject subject{.check = Check::protocol, .step = call.step, .site = call.site};
  return {subject, {std::move(message), std::move(ranks)}};
}

}  // namespace

std::optional<Finding> first_protocol_fault(const Trace& trace) {
  CallMatcher matcher;
  std::optional<Mismatch> mismatch;
  trace.for_each_call([&](const Call& call) {
    if (!mismatch) mismatch = matcher.add(call).mismatch;
  });
  if (mismatch) {
    const auto& [aspect, first, second] = *mismatch;
    return finding_at(second.step < first.step ? second : first, describe(*mismatch),
                      {first.rank, second.rank});
  }
  if (!trace.complete() || matcher.open().empty()) return std::nullopt;

  const auto& meeting = std::ranges::min_element(matcher.open(), {}, [](const auto& open) {
                          return open.second.first.step;
                        })->second;
  const std::vector<int> absent = meeting.absent();
  return finding_at(
      meeting.first,
      fmt::format("{}, and {} never joined it", describe(meeting.first), describe_ranks(absent)),
      absent);
}

}  // namespace parity
