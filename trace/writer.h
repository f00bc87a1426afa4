#pragma once

#include <memory>
#include <string>

#include "core/curves.h"
#include "core/files.h"
#include "core/host_tensor.h"
#include "trace/call.h"
#include "trace/piece.h"

namespace parity {

// Writes the trace of one process. Values stream to disk as they come.
class TraceWriter {
 public:
  TraceWriter(const Path& path, const std::string& layout_json);
  TraceWriter(const TraceWriter&) = delete;
  TraceWriter& operator=(const TraceWriter&) = delete;
  ~TraceWriter();

  void add_values(const Piece& piece, const HostTensor& values);
  void add_hash(const Piece& piece, const HostTensor& values);
  void add_call(const Call& call);
  void add_wait(const Wait& wait);
  void add_violation(const Violation& violation);
  void add_overlap(const Overlap& overlap);
  void add_metric(int step, int rank, Metric metric, double value);

  // What has been added so far survives a kill.
  void flush();

  // Flushes, and then marks the trace as that of a run that reached its end.
  void complete();

  // The same for a run whose ranks were stopped in good order, as none could advance.
  void halt();

 private:
  struct Output;
  std::unique_ptr<Output> output_;
};

}  // namespace parity
