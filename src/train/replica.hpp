// One rank's copy of the model, and what it does together with the others: a step, a validation.
// Every rank makes the same calls in the same order, except that any may call those that read.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <set>
#include <vector>

#include "data/loader/prefetcher.hpp"
#include "nn/network.hpp"
#include "nn/optim/optimizer.hpp"
#include "train/batch_source.hpp"
#include "train/checkpoint/run_state.hpp"
#include "train/config/settings.hpp"
#include "train/metrics/step_timer.hpp"
#include "train/parallel/exchange.hpp"
#include "train/parallel/replica_state.hpp"

namespace roundel::train {

class Replica {
 public:
  enum class StepResult : std::uint8_t {
    made,
    made_and_all_want_pause,
    /// Some rank could not read its batch. The step has left no trace, and no other may follow.
    abandoned
  };

  /// Starts from rank 0's `values`; the other ranks' are ignored.
  Replica(Context& context, nn::Kernels& kernels, const Settings& settings, const Inputs& inputs,
          InitialValues values, const RunState& start = {});

  /// Trains on the next global batch. A GPU may still be at it when this returns. The result is the
  /// same on all ranks.
  ///
  /// `wants_pause` is this rank's vote to pause after the step, for a save or a stop. The votes
  /// travel with the gradients, and on a GPU only a rank that has voted waits for the count.
  /// `wants_stop` gives up a read that has stalled.
  StepResult step(const Wish& wants_pause = never, const Wish& wants_stop = never);

  /// Counts each sample once, except that a rank that wants to stop, or cannot read, leaves out the
  /// rest of its share. The result is the same on all ranks.
  Score validate(const data::Dataset& dataset, const Wish& wants_stop = never);

  /// Of the training data, and of the validation data.
  std::array<BatchSource*, 2> batch_sources() { return {&training_batches_, &validation_batches_}; }

  std::int64_t steps() const { return steps_; }
  /// Over every step so far, and the same on all ranks. Waits for the back end.
  Score score() const;
  nn::StepState optimizer_state() const;
  /// Every rank must call this: under local SGD it gives their average.
  std::vector<float> weights();
  ReplicaState& state() { return state_; }
  /// This rank's times of every step that it has made. Waits for the back end.
  const StepLog& step_log() { return timer_.log(); }
  StepTimer& timer() { return timer_; }

 private:
  static bool never() { return false; }

  void load(InitialValues values, const RunState& start);
  nn::DeviceSpan<float> totals() const { return exchanged_.back().slice(0, nn::total_count); }
  nn::DeviceSpan<float> votes() const { return exchanged_.back().slice(nn::total_count, 1); }
  void vote();
  bool reads_are_agreed();
  data::PrefetchOptions prefetch_options(const data::Dataset& dataset, bool augment) const;
  nn::SumOverRanks timed_sum(const char* name);
  Score score_share(const data::Dataset& dataset, const Wish& wants_stop);
  float sample_weight() const;
  data::Range validation_share(const data::Dataset& dataset) const;
  void rehearse(const Inputs& inputs);
  /// `adds` says whether an earlier pass of the step has left gradients to add to.
  void run_pass(const data::Batch& batch, bool adds, bool last);
  void finish_gradient(std::size_t index, bool adds, bool last);

  Context& context_;
  nn::Kernels& kernels_;
  const Settings& settings_;
  nn::SampleType sample_type_;
  Exchange exchange_;
  const Spans& exchanged_ = exchange_.gradients();
  std::vector<nn::Buffer<float>> accumulated_;
  nn::Network network_;
  nn::Optimizer optimizer_;
  ReplicaState state_;
  nn::Teamwork teamwork_;
  nn::SumOverRanks sum_over_ranks_;  ///< Empty unless norms are synchronised.
  nn::Buffer<double> validation_totals_;
  nn::Buffer<float> batch_totals_;
  StepTimer timer_;
  std::int64_t steps_;
  std::int64_t samples_;
  const Wish* wants_pause_ = nullptr;  ///< During a step.
  /// A failed read is normally reported in the votes. But reading those would wait for a GPU, and
  /// by then PowerSGD has changed its state. So those runs agree on it before the backward pass.
  const bool agrees_on_reads_first_;
  int any_read_failed_ = 0;
  std::optional<Work> read_agreement_;
  bool voted_ = false;
  std::set<std::int64_t> rehearsed_;  ///< The batch sizes that a GPU has run.
  BatchSource training_batches_{context_};
  BatchSource validation_batches_{context_};
};

}  // namespace roundel::train
