#include "harness/cli/scratch.h"

#include "core/process_reaper.h"
#include "harness/bisect/history.h"
#include "harness/processes/own_processes.h"

namespace parity::cli {

void with_scratch(const Arguments& arguments,
                  const std::function<int(RunContext&, const Path&)>& work) {
  const RunOptions options = run_options_of(arguments);
  const Path scratch = make_temporary_folder();
  const auto guarded_work = [&] {
    OwnProcesses workers(arguments.timeout);
    Progress progress(stderr);
    RunContext context(options, workers, progress);
    return work(context, scratch);
  };
  run_and_reap([&] { return report_errors(arguments, guarded_work); },
               [&] {
                 remove_worktree(scratch);
                 const ScratchFolder removed(scratch);
               });
}

}  // namespace parity::cli
