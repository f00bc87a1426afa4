#pragma once

#include "compare/result.h"
#include "trace/reader.h"

namespace parity {

// The bits that an exact run has to give, in whatever layout: those of another run.
class Standard {
 public:
  // That run's traces, if it has any, may be removed afterwards: they stay open.
  Standard(const CaseResult& run, const Path& folder, std::string name);

  // Fails a run that no other rule has failed, at the first tensor that differs.
  void enforce(CaseResult& result, const Path& folder) const;

 private:
  std::string name_;
  std::optional<std::string> error_;
  Curves curves_;
  std::unique_ptr<Trace> trace_;
};

}  // namespace parity
