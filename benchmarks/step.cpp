// Times the engine's training steps, with no recording, checking or side channel.
//
//   step_benchmark SCENARIO LAYOUT [KEY=VALUE...]
#include <algorithm>
#include <cstdio>

#include <fmt/core.h>

#include "core/machine.h"
#include "harness/processes/unsupervised.h"
#include "harness/processes/worker_links.h"
#include "parallel/local_ranks.h"
#include "parallel/training_loop.h"
#include "scenarios/scenario.h"
#include "scenarios/seed_folder.h"

namespace parity {
namespace {

// Of rank 0. A step ends with sums over all ranks, so it keeps everyone's pace.
class StepTimer final : public Observer {
 public:
  void metric(int /*step*/, Metric metric, double value) override {
    if (metric == Metric::loss) loss_ = value;
  }

  void end_step(int /*step*/) override {
    const auto now = std::chrono::steady_clock::now();
    seconds_.push_back(Seconds(now - std::exchange(last_, now)).count());
  }

  void print(const DataConfig& data) {
    std::ranges::sort(seconds_);
    const double median = seconds_.at(seconds_.size() / 2);
    fmt::print("{{\"tokens_per_second\": {:.0f}, \"loss\": {}}}\n",
               static_cast<double>(data.global_batch * data.seq_len) / median, loss_);
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
  std::vector<double> seconds_;
  double loss_ = 0;
};

void run(const std::vector<std::string>& words) {
  if (words.size() < 3) throw std::runtime_error("give SCENARIO LAYOUT [KEY=VALUE...]");
  const Scenario scenario = read_scenario(words[1], {{words.begin() + 3, words.end()}, {words[2]}});
  const Layout& layout = scenario.cases.at(0).layout;
  if (const auto missing = find_missing_backend(layout)) throw std::runtime_error(missing->cause);

  if (layout.transport != TransportKind::local && !started_rank()) {
    const ScratchFolder folder(std::filesystem::temp_directory_path() / random_name());
    if (const auto failure = run_unsupervised({words}, layout, folder.path())) {
      throw std::runtime_error(*failure);
    }
    return;
  }

  const SeedData seed = make_seed(scenario.workload, scenario.seed_dir);
  const Job job(scenario.workload, seed, layout);
  const RankBody body = [&](Device& device, Communicator& communicator) {
    StepTimer timer;
    train_rank(job, device, communicator, timer);
    if (communicator.rank() == 0) timer.print(job.workload.data);
  };
  if (layout.transport != TransportKind::local) return run_as_started_rank(layout, body);
  ThreadPool pool(usable_cores());
  run_local_ranks(layout.world(), *open_device(layout.device, pool), job.workload.seed, body);
}

}  // namespace
}  // namespace parity

int main(int argc, char** argv) try {
  parity::keep_freed_memory();
  parity::run({argv, argv + argc});
} catch (const std::exception& error) {
  (void)std::fprintf(stderr, "step_benchmark: %s\n", error.what());
  return 2;
}
