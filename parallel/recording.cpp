#include "parallel/recording.h"

namespace parity {

void Recorder::tensor(const Piece& piece, const Tensor& tensor) {
  const bool checked = checked_steps_.contains(piece.key.step);
  if (!checked && !is_state(piece.key.kind)) return;
  device_.download(Stream::compute, tensor, [&trace = trace_, piece, checked](const auto& values) {
    checked ? trace.add_values(piece, values) : trace.add_hash(piece, values);
  });
}

void Recorder::metric(int step, Metric metric, double value) {
  trace_.add_metric(step, rank_, metric, value);
}

void Recorder::end_step(int /*step*/) {
  trace_.flush();
  after_each_step_();
}

void RecordingCommunicator::issue(std::span<const Request> requests) {
  for (const Request& request : requests) trace_.add_call(call_of(request, rank()));
  CommunicatorDecorator::issue(requests);
}

}  // namespace parity
