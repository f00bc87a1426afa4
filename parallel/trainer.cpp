#include "parallel/trainer.h"

#include <algorithm>
#include <cmath>

#include "parallel/executor.h"
#include "parallel/schedule/generators.h"

namespace parity {
namespace {

class Trainer {
 public:
  Trainer(const Job& job, Device& device, Communicator& communicator, Observer& observer)
      : job_(job),
        observer_(observer),
        rank_(job.layout, device, communicator),
        rows_(rank_.fsdp().share(job.workload.data.global_batch)) {
    const Schedule& schedule = job.schedules.training;
    for (int s = 0; s < schedule.stages(); ++s) {
      if (schedule.rank_of_stage[s] != rank_.pp().index) continue;
      stages_.try_emplace(s, rank_, job.workload, s, schedule.stages(), observer);
    }
    for_each_group([&](ParameterGroup& group, int /*place*/) { group.load(job.seed.weights); });
    warm_up_links(rank_, schedule);
    rank_.synchronize();
  }

  void run_step(int step) {
    rank_.begin_step(step);
    const Totals trained = train();
    const Totals validated = job_.workload.training.validates_after(step) ? validate() : nullptr;
    rank_.synchronize();  // the step's only wait for the device

    report(Metric::loss, trained->at(0) / trained->at(1));
    report(Metric::grad_norm, std::sqrt(trained->at(2)));
    if (validated) report(Metric::val_loss, validated->at(0) / validated->at(1));
    observer_.end_step(step);
  }

 private:
  using Totals = std::shared_ptr<const std::vector<double>>;

  Totals train() {
    show_state(kStartState);
    const Batch batch = job_.seed.batches->train(rank_.step(), rows_);
    const Tensor labels = count_labels("loss", batch.label_count());
    Sum loss(rank_, Dtype::fp64, {});
    execute(rank_, stages_, job_.schedules.training, {{}, microbatches_of(batch), labels, loss});

    for_each_group([](ParameterGroup& group, int /*place*/) { group.await_gradients(); });
    const Tensor squared_norm = squared_gradient_norm();
    for_each_parameter([&](Parameter& p, int place) { update(p, place, squared_norm); });
    show_state(kEndState);
    return rank_.read_later({total_loss("loss", loss), labels, squared_norm});
  }

  Totals validate() {
    const BatchSource& batches = *job_.seed.batches;
    Sum loss(rank_, Dtype::fp64, {});
    Index labels = 0;
    for (int i = 0; i < batches.validation_batches(); ++i) {
      const Batch batch = batches.validation(i, rows_);
      labels += batch.label_count();
      execute(rank_, stages_, job_.schedules.validation, {{i}, microbatches_of(batch), {}, loss});
    }
    return rank_.read_later({total_loss("val_loss", loss), count_labels("val_loss", labels)});
  }

  std::vector<Microbatch> microbatches_of(const Batch& batch) {
    const auto upload = [&](const std::vector<Index>& ids) {
      HostTensor host = HostTensor::zeros(Dtype::int64, {batch.rows, batch.seq_len});
      std::ranges::copy(ids, host.as<Index>().begin());
      return rank_.upload(std::move(host));
    };
    const Tensor tokens = upload(batch.input_ids);
    const Tensor labels = upload(batch.labels);
    const Shape shape{batch.rows / job_.layout.microbatches, batch.seq_len};
    std::vector<Microbatch> microbatches;
    for (Index row = 0; row < batch.rows; row += shape[0]) {
      microbatches.push_back({{rows_.begin + row, shape[0]},
                              tokens.view(row * batch.seq_len, shape),
                              labels.view(row * batch.seq_len, shape)});
    }
    return microbatches;
  }

  Tensor count_labels(std::string_view scope, Index own) {
    Tensor count = rank_.filled({scope, "count_labels"}, Dtype::fp64, {}, static_cast<double>(own));
    rank_.all_reduce({scope, "all_reduce_labels"}, rank_.fsdp(), count, Reduction::sum);
    return count;
  }

  // Tensor-parallel ranks hold copies of one loss, and all stages but the last hold zero.
  Tensor total_loss(std::string_view scope, Sum& loss) {
    loss.all_reduce({scope, "all_reduce_fsdp"}, rank_.fsdp());
    return loss.all_reduce({scope, "all_reduce_pp"}, rank_.pp());
  }

  Tensor squared_gradient_norm() {
    Sum squares(rank_, Dtype::fp64, {});
    for_each_parameter([&](Parameter& p, int /*place*/) {
      if (p.is_replicated_over_tp() && rank_.tp().index > 0) return;  // count one copy
      const Site site{p.name(), "squared_norm"};
      rank_.launch(site, kernel::Total{p.shard_gradient(), squares.running(site), true});
    });
    squares.all_reduce({"grad_norm", "all_reduce_tp"}, rank_.tp());
    squares.all_reduce({"grad_norm", "all_reduce_fsdp"}, rank_.fsdp());
    return squares.all_reduce({"grad_norm", "all_reduce_pp"}, rank_.pp());
  }

  void update(Parameter& p, int place, const Tensor& squared_norm) {
    const TrainingConfig& hp = job_.workload.training;
    const auto [weight, exp_avg, exp_avg_sq] = p.shard();
    show(Kind::gradient, p, place, p.shard_gradient());
    rank_.launch(
        {p.name(), "adamw"},
        kernel::AdamW{p.shard_gradient(), squared_norm, weight, exp_avg, exp_avg_sq, rank_.step(),
                      hp.lr, hp.beta1, hp.beta2, hp.eps, hp.weight_decay, hp.clip_norm});
    p.finish_update();
  }

  void show(Kind kind, const Parameter& p, int place, const Tensor& tensor) {
    const TensorKey key{rank_.step(), kind, p.name()};
    observer_.tensor({key, place, rank_.index(), p.shard_box()}, tensor);
  }

  void show_state(const std::array<Kind, 3>& kinds) {
    for_each_parameter([&](Parameter& p, int place) {
      const auto [weight, exp_avg, exp_avg_sq] = p.shard();
      show(kinds[0], p, place, weight);
      show(kinds[1], p, place, exp_avg);
      show(kinds[2], p, place, exp_avg_sq);
    });
  }

  void report(Metric metric, double value) {
    observer_.metric(rank_.step(), metric, round_to(rank_.master(), value));
  }

  void for_each_group(const std::function<void(ParameterGroup&, int place)>& visit) {
    for (auto& [index, stage] : stages_) {
      int place = stage.first_place();
      for (const auto& block : stage.blocks()) visit(block->parameters(), place++);
    }
  }

  void for_each_parameter(const std::function<void(Parameter&, int place)>& visit) {
    for_each_group([&](ParameterGroup& group, int place) {
      for (Parameter& parameter : group.all()) visit(parameter, place);
    });
  }

  const Job& job_;
  Observer& observer_;
  Rank rank_;
  Range rows_;  // of each global batch
  Stages stages_;
};

}  // namespace

Job::Job(const Workload& job_workload, const Seed& job_seed, const Layout& job_layout)
    : workload(job_workload),
      seed(job_seed),
      layout(job_layout),
      schedules(generate_schedule(layout)) {}

void train_rank(const Job& job, Device& device, Communicator& communicator, Observer& observer) {
  Trainer trainer(job, device, communicator, observer);
  for (int step = 1; step <= job.workload.training.steps; ++step) trainer.run_step(step);
}

}  // namespace parity
