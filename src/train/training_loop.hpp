// Takes a prepared run through its epochs: steps, validation, checkpoints, progress and the final
// files. Every rank runs the same loop, and rank 0 does the saving. The step is in
// training_step.cpp.
#pragma once

#include <chrono>
#include <optional>

#include "roundel/context.hpp"
#include "train/checkpoint/checkpoint_writer.hpp"
#include "train/launch/stop_request.hpp"
#include "train/metrics/divergence_check.hpp"
#include "train/metrics/progress.hpp"
#include "train/preparation.hpp"
#include "train/replica.hpp"

namespace roundel::train {

class TrainingLoop {
 public:
  /// `terminal_columns` is 0 unless standard output is a terminal.
  TrainingLoop(Context& context, const Flags& flags, PreparedRun run, int terminal_columns);

  /// Every rank must call this. Throws JobEnded on all if the run goes wrong, or once a
  /// request to stop has been met.
  void run();
  /// Ends the reading of data. Returns false if a thread is stuck in a read; the loop must then not
  /// be destroyed.
  bool close();

 private:
  using Clock = std::chrono::steady_clock;

  void train();
  void train_step();
  bool at_end_of_epoch() const;
  void end_epoch();
  void save_before_validation();
  std::optional<std::string> agree_on_stop();
  void save();
  [[noreturn]] void stop(const std::string& cause);
  /// Brings the state up to date, and on rank 0 copies the tensors for the writer. Throws JobEnded
  /// if the data has been overwritten, or --out is no longer this job's.
  void take_snapshot();
  /// Calls `use` on rank 0 with the tensors that `lend` gives. If it throws, all ranks throw.
  void use_state(const char* name,
                 const std::function<void(CheckpointWriter&, const TensorValues&)>& use,
                 void (ReplicaState::*lend)(const std::function<void(const TensorValues&)>&) =
                     &ReplicaState::lend);
  bool save_is_due() const;
  void record_medians();
  void finish();
  double mean_step_seconds() const;
  /// How long before a time limit the job must begin to stop.
  double time_to_stop() const;
  double seconds() const;
  Totals totals_now();
  /// Covers the stretch since `last`, and moves that to the present.
  Report report_since(Totals& last);
  void check_training();
  bool out_of_patience() const {
    return run_.settings.is_out_of_patience(state_.epochs_since_best);
  }

  Context& context_;
  PreparedRun run_;
  Summary summary_;
  Remedies remedies_;
  Replica replica_;
  RunState state_;  ///< Its step, time and totals are those of the last snapshot.
  DivergenceCheck health_{context_, run_.settings};
  StopRequest stop_request_;
  Condition wants_stop_ = [this] { return stop_request_.pending(); };
  Condition wants_pause_ = [this] { return stop_request_.pending() || save_is_due(); };
  // Only rank 0 has these two.
  std::optional<Progress> progress_;
  std::optional<CheckpointWriter> writer_;
  Clock::time_point start_;
  Clock::time_point last_save_;
  Totals last_shown_;
  double longest_pause_ = 0;
  double expected_pause_ = replica_.state().expected_copy_seconds();
  double expected_averaging_ = replica_.state().expected_averaging_seconds();
};

}  // namespace roundel::train
