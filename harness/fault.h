#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernels/device.h"

namespace parity {

enum class Effect : std::uint8_t {
  skip,   // a kernel, an event wait or a call is not made
  scale,  // a result is 1.01 times too large
  cast,   // a kernel's result is rounded to a narrower dtype; a call is made in another dtype
};

// A bug to plant in the engine, to see that it is caught.
struct Fault {
  std::string text;  // as the user wrote it
  std::string site;  // a glob
  Effect effect = Effect::skip;
  std::optional<int> rank;
  std::optional<int> step;
};

// "site=GLOB,effect=NAME[,rank=R][,step=S]". Throws InputError.
Fault parse_fault(const std::string& text);

// The faults of one run, and which of them have struck.
class FaultPlan {
 public:
  explicit FaultPlan(std::vector<Fault> faults)
      : faults_(std::move(faults)), struck_(faults_.size()) {}

  // Whether this effect is to happen here. The caller must then bring it about.
  bool strikes(Effect effect, const Site& site, int rank);

  const std::vector<bool>& struck() const { return struck_; }

 private:
  std::vector<Fault> faults_;
  std::vector<bool> struck_;
};

}  // namespace parity
