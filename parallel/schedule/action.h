#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace parity {

enum class Verb : std::uint8_t {
  forward,
  backward,  // both of the next two
  input_gradient,
  weight_gradient,
  send_forward,
  receive_forward,
  send_backward,
  receive_backward,
  unshard,
  reshard,
  reduce_gradients,
};

struct Action {
  int stage = 0;  // always one of the acting rank's own
  Verb verb = Verb::forward;
  int microbatch = -1;  // none for FSDP's actions

  friend auto operator<=>(const Action&, const Action&) = default;
};

// A pipeline schedule is data: what each pipeline rank does, in order.
struct Schedule {
  std::vector<std::vector<Action>> actions;  // by pipeline rank
  std::vector<int> rank_of_stage;

  int stages() const { return static_cast<int>(rank_of_stage.size()); }
};

// PyTorch's notation: "2F0", "3SEND_B1", "0UNSHARD".
std::string to_string(const Action& action);

// One row for each rank.
std::string to_csv(const Schedule& schedule);

}  // namespace parity
