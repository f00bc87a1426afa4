#include "compare/coverage.h"

#include <algorithm>

namespace parity {

void Coverage::add_share(const Subject& subject, double share) {
  if (subject.tensor.empty()) return;
  const std::string block = block_of(subject.tensor);
  if (!shares.contains(block)) {
    // A run without activations shows its blocks from the last to the first.
    const bool backwards = subject.kind == Kind::gradient && !agreement.contains("activation");
    blocks.insert(backwards ? blocks.begin() : blocks.end(), block);
  }
  double& worst = shares[block][subject.step];
  worst = std::max(worst, share);
}

std::string block_of(std::string_view tensor) {
  for (std::size_t dot = tensor.find('.'); dot != std::string_view::npos;
       dot = tensor.find('.', dot + 1)) {
    const std::size_t end = tensor.find_first_not_of("0123456789", dot + 1);
    if (end > dot + 1 && (end == std::string_view::npos || tensor[end] == '.'))
      return std::string(tensor.substr(0, end));
  }
  const bool of_module = tensor.ends_with(".weight") || tensor.ends_with(".bias");
  return std::string(of_module ? tensor.substr(0, tensor.rfind('.')) : tensor);
}

}  // namespace parity
