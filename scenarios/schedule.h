#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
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
inline constexpr std::array<std::string_view, 11> kVerbNames{
    "F",      "B",      "I",       "W",       "SEND_F",     "RECV_F",
    "SEND_B", "RECV_B", "UNSHARD", "RESHARD", "REDUCE_GRAD"};

constexpr bool computes(Verb verb) { return verb <= Verb::weight_gradient; }
constexpr bool transfers(Verb verb) { return !computes(verb) && verb <= Verb::receive_backward; }
constexpr bool gives_input_gradient(Verb verb) {
  return verb == Verb::backward || verb == Verb::input_gradient;
}
constexpr bool gives_weight_gradient(Verb verb) {
  return verb == Verb::backward || verb == Verb::weight_gradient;
}

struct Action {
  int stage = 0;  // always one of the acting rank's own
  Verb verb = Verb::forward;
  int microbatch = -1;  // none for FSDP's actions

  friend auto operator<=>(const Action&, const Action&) = default;
};

// The other end of a send or a receive.
Action counterpart(const Action& transfer);

// A pipeline schedule is data: what each pipeline rank does, in order.
struct Schedule {
  std::vector<std::vector<Action>> actions;  // by pipeline rank
  std::vector<int> rank_of_stage;
  // Forward passes that share a cell with the next action. As in PyTorch, the two run in turn.
  std::set<Action> paired;

  int stages() const { return static_cast<int>(rank_of_stage.size()); }
  bool has(Verb verb) const;

  // The receive that brings a computing action its input, and the send that takes its result on,
  // if it has a neighbouring stage. Where that is on the same rank, neither is executed.
  std::optional<Action> receive_before(const Action& action) const;
  std::optional<Action> send_after(const Action& action) const;
  bool crosses_ranks(const Action& transfer) const;
};

// PyTorch's notation: "2F0", "3SEND_B1", "0UNSHARD".
std::string to_string(const Action& action);
// One row for each rank.
std::string to_csv(const Schedule& schedule);

}  // namespace parity
