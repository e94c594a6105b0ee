#include "train/training_loop.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>

#include "base/rank_graph.hpp"
#include "train/checkpoint/weights_file.hpp"
#include "train/launch/job_end.hpp"

namespace roundel::train {
namespace {

/// All ranks read the loss at the same steps, so they agree on a divergence without a message.
constexpr std::int64_t steps_between_checks = 50;

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double peak_rss_mib() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

}  // namespace

TrainingLoop::TrainingLoop(Context& context, const Flags& flags, PreparedRun run,
                           int terminal_columns)
    : context_(context),
      run_(std::move(run)),
      summary_{.settings = run_.settings,
               .task_data = run_.task_data,
               .device = run_.backend->name(),
               .gpu_path = context_.gpu_path(),
               .tf32 = context.gpu() >= 0 && !flags.no_tf32,
               .ranks = context_.size(),
               .nodes = context_.nodes(),
               .threads = run_.threads,
               .first_step = run_.start.step},
      remedies_(remedies_for(flags, run_.settings, run_.task_data)),
      replica_(context, *run_.backend, run_.settings, run_.task_data,
               std::move(run_.initial_values), run_.start),
      state_(run_.start),
      stop_request_(context, run_.deadline),
      last_shown_(run_.start.totals) {
  if (run_.folder) progress_.emplace(summary_, terminal_columns);
  on_all_ranks(&context, [&] {
    if (!run_.folder) return;
    writer_.emplace(*run_.folder, run_.settings.graph, to_metadata(run_.task_data.description),
                    replica_.state().layout(), replica_.state().parts_writer());
    if (run_.start.step < run_.settings.steps) replica_.state().reserve_snapshot();
  });
  last_save_ = start_ = Clock::now();
}

void TrainingLoop::run() {
  try {
    train();
  } catch (const JobEnded&) {
    stop_request_.close();
    throw;
  }
  stop_request_.close();
}

bool TrainingLoop::close() {
  bool closed = !health_.is_stalled();
  for (BatchReader* reader : replica_.readers()) closed = reader->close() && closed;
  writer_.reset();  // This waits for a checkpoint that is being written.
  return closed;
}

void TrainingLoop::train() {
  stop_request_.listen();
  if (progress_) progress_->start(seconds());
  // The last job may have stopped before it validated, or this one may have a lower --patience.
  if ((at_end_of_epoch() || out_of_patience()) && !state_.epoch_is_closed()) end_epoch();
  while (replica_.steps() < run_.settings.steps && !out_of_patience()) train_step();
  finish();
}

void TrainingLoop::train_step() {
  if (run_.deadline) stop_request_.set_time_to_stop(time_to_stop());
  // Poll now, so that a stop request reaches the other ranks before this step's vote.
  stop_request_.pending();
  const Replica::StepResult result = replica_.step(wants_pause_, wants_stop_);
  if (result == Replica::StepResult::abandoned) stop(agree_on_stop().value());
  const std::int64_t step = replica_.steps();
  if (step % steps_between_checks == 0) check_training();
  if (step % run_.settings.flags.log_every == 0) {
    const Report report = report_since(state_.recorded);
    if (run_.folder) run_.folder->metrics().append("steps", report);
  }
  if (progress_ && progress_->due(seconds())) progress_->update(report_since(last_shown_));
  if (at_end_of_epoch()) return end_epoch();
  const bool all_want_pause = result == Replica::StepResult::done_and_all_want_pause;
  if (all_want_pause) {
    if (const auto cause = agree_on_stop()) stop(*cause);
  }
  const std::int64_t every = run_.settings.flags.checkpoint_every.value_or(0);
  if (all_want_pause || (every > 0 && step % every == 0)) save();
}

std::optional<std::string> TrainingLoop::agree_on_stop() {
  for (const BatchReader* reader : replica_.readers()) {
    if (reader->error()) stop_request_.report_unreadable_data();
  }
  return stop_request_.agree();
}

bool TrainingLoop::save_is_due() const {
  return seconds_since(last_save_) + mean_step_seconds() >= run_.settings.flags.checkpoint_interval;
}

bool TrainingLoop::at_end_of_epoch() const {
  const std::int64_t step = replica_.steps();
  return step == run_.settings.steps ||
         (step > 0 && step % run_.settings.batching.steps_per_epoch() == 0);
}

void TrainingLoop::end_epoch() {
  replica_.timer().pause();
  Totals end = state_.epoch_start;
  Report report = report_since(end);
  check_training();
  const data::Dataset* validation = run_.task_data.validation.get();
  if (validation != nullptr) {
    save_before_validation();
    report.validation = replica_.validate(*validation, wants_stop_);
    report.seconds = seconds();
    health_.check_corruption(report.validation, *validation);
    health_.require_finite(report.validation.loss_sum, "the validation loss", report.step);
  }
  const std::optional<std::string> cause = agree_on_stop();
  // A validation that was broken off is done again by the next job.
  if (cause && validation != nullptr && report.validation.samples < validation->size()) {
    stop(*cause);
  }

  if (run_.folder) run_.folder->metrics().append("epoch", report);
  if (progress_) progress_->end_epoch(report);
  state_.last_epoch = report;
  // An epoch that --steps cuts short stays open, in case the run is extended.
  if (report.step % run_.settings.batching.steps_per_epoch() == 0) {
    state_.epoch_start = end;
    if (report.validation.targets > 0) state_.track_best_loss(report.validation.loss());
  }
  if (report.step == run_.settings.steps || out_of_patience()) {
    record_medians();
  } else if (cause) {
    stop(*cause);
  }
  if (report.step > 0) save();
}

// A validation may be long, and no checkpoint can be taken during it. So if half of
// --checkpoint-interval has passed on any rank, the job saves first.
void TrainingLoop::save_before_validation() {
  int is_wanted = replica_.steps() > state_.step &&
                  2 * seconds_since(last_save_) > run_.settings.flags.checkpoint_interval;
  context_.allreduce(Tensor(&is_wanted, {1}), Reduction::max, "save before validation");
  if (is_wanted == 0) return;
  record_medians();
  save();
}

void TrainingLoop::save() {
  replica_.timer().pause();
  take_snapshot();
  // While the loss is not finite, the weights may have diverged, and must not replace a checkpoint.
  if (state_.optimizer.failures_in_a_row > 0) {
    if (writer_)
      warn(context_, fmt::format("step {} was not saved: its loss is not finite", state_.step));
    return;
  }
  if (!run_.settings.streams_checkpoints()) {
    return replica_.state().lend([&](const TensorValues& values) {
      if (writer_) writer_->write_in_background(state_, values);
    });
  }
  use_state("saved", [&](CheckpointWriter& writer, const TensorValues& values) {
    writer.write_or_warn(state_, values);
  });
  longest_pause_ = std::max(longest_pause_, seconds_since(last_save_));
  last_save_ = Clock::now();
}

void TrainingLoop::use_state(
    const char* name, const std::function<void(CheckpointWriter&, const TensorValues&)>& use,
    void (ReplicaState::*lend)(const std::function<void(const TensorValues&)>&)) {
  std::exception_ptr failure;
  (replica_.state().*lend)([&](const TensorValues& values) {
    try {
      if (writer_) use(*writer_, values);
    } catch (...) {
      failure = std::current_exception();
    }
  });
  const auto report_failure = [&] {
    if (failure) std::rethrow_exception(failure);
  };
  on_all_ranks(&context_, report_failure, name);
}

// The checkpoint comes first, because the job may be killed at any moment.
void TrainingLoop::stop(const std::string& cause) {
  record_medians();
  take_snapshot();
  use_state("saved", [&](CheckpointWriter& writer, const TensorValues& values) {
    if (!progress_ || state_.step == 0) return;
    if (const std::string problem = writer.write_now(state_, values); !problem.empty()) {
      throw data::SystemError(fmt::format("stopping because {}, but {}", cause, problem));
    }
    progress_->stop(state_.step, cause, run_.folder->path());
    run_.folder->metrics().close();
  });
  const auto report_read_errors = [&] {
    for (const BatchReader* reader : replica_.readers()) {
      if (reader->error()) std::rethrow_exception(reader->error());
    }
  };
  on_all_ranks(&context_, report_read_errors, "read errors");
  const Profile profile = replica_.timer().gather(remedies_);
  if (progress_) progress_->show(profile);
  throw JobEnded{status_stopped};
}

void TrainingLoop::take_snapshot() {
  state_.step = replica_.steps();
  state_.totals = totals_now();  // This waits for the GPU, which does not count as a pause.
  state_.seconds = seconds();
  state_.optimizer = replica_.optimizer_state();
  if (run_.folder) state_.held_metrics = run_.folder->metrics().held();
  check_training();
  const auto start = last_save_ = Clock::now();
  // The barrier throws if an allreduce failed on another rank's GPU and left garbage here.
  if (context_.gpu() >= 0) context_.barrier("snapshot");
  if (writer_) writer_->wait();
  replica_.state().take_snapshot();
  on_all_ranks(
      &context_, [&] { health_.check_data_unchanged(); }, "files are unchanged");
  use_state("folder is held", [&](CheckpointWriter& writer, const TensorValues& values) {
    writer.check_folder(state_, values);
  });
  longest_pause_ = std::max(longest_pause_, seconds_since(start));
}

void TrainingLoop::record_medians() {
  // A job that makes no step keeps the medians of the job before it.
  if (replica_.steps() == run_.start.step) return;
  state_.samples_per_second = replica_.timer().log().median_samples_per_second();
  state_.step_times = replica_.timer().log().median_times();
}

double TrainingLoop::mean_step_seconds() const {
  const auto steps = static_cast<double>(replica_.steps() - run_.start.step);
  return steps > 0 ? seconds_since(start_) / steps : 0;
}

double TrainingLoop::time_to_stop() const {
  // It takes up to three steps for all ranks to vote, and a GPU may have three more queued.
  // A request that starts on one rank also takes a step for each hop, and no rank is dead.
  const double steps_to_stop = 6 + (flood_hops(context_.size()) - 1);
  const double writing = writer_ ? writer_->expected_seconds() : 0;
  // A pause for a streamed checkpoint includes its write.
  const double saving = run_.settings.streams_checkpoints()
                            ? std::max(expected_pause_ + writing, longest_pause_)
                            : std::max(expected_pause_, longest_pause_) + writing;
  // The last save may have to wait for the one before. Under local SGD one of the steps, and a
  // validation, may each average the weights first.
  return steps_to_stop * mean_step_seconds() + 2 * saving + 2 * expected_averaging_;
}

void TrainingLoop::finish() {
  if (writer_) summary_.checkpoints = writer_->finish();
  replica_.state().free_snapshot();
  const Profile profile = replica_.timer().gather(remedies_);
  summary_.buckets = replica_.timer().buckets();
  // No loss has checked the last update.
  health_.require_finite(replica_.state().weights_are_finite() ? 0 : NAN, "a weight",
                         replica_.steps());

  summary_.last_epoch = state_.last_epoch;
  summary_.samples_per_second = state_.samples_per_second;
  summary_.step_times = state_.step_times;
  summary_.skipped_steps = state_.step - state_.optimizer.updates;
  summary_.loss_scale = state_.optimizer.loss_scale;
  summary_.stopped_early = replica_.steps() < run_.settings.steps;
  summary_.checkpoints.longest_pause = longest_pause_;
  summary_.peak_rss_mib = peak_rss_mib();
  const Report& last = summary_.last_epoch;
  if (progress_) {
    summary_.learning_warning =
        learning_warning(last.step, last.training, last.validation, run_.task_data);
  }
  // This call waits for every rank's last step on its GPU, and throws if any exchange failed. So
  // corrupt weights are never saved.
  context_.allreduce(Tensor(&summary_.peak_rss_mib, {1}), Reduction::max, "peak memory");
  const auto write_results = [&](CheckpointWriter& writer, const TensorValues& weights) {
    if (!progress_) return;
    const std::string best =
        writer.write_results(weights, state_.optimizer.updates, summary_, profile);
    progress_->finish(profile, run_.folder->path(), best);
  };
  use_state("results", write_results, &ReplicaState::lend_weights);
}

double TrainingLoop::seconds() const { return run_.start.seconds + seconds_since(start_); }

Totals TrainingLoop::totals_now() {
  return {replica_.score(),
          run_.start.totals.step_seconds + replica_.timer().log().total_seconds()};
}

Report TrainingLoop::report_since(Totals& last) {
  const Totals now = totals_now();
  Report report;
  report.step = replica_.steps();
  report.seconds = seconds();
  report.training = now.score.since(last.score);
  if (report.training.samples > 0) {
    report.epoch = run_.settings.batching.epoch_of(report.step - 1) + 1;
    report.learning_rate = run_.settings.schedule.rate(report.step - 1);
    report.samples_per_second =
        static_cast<double>(report.training.samples) / (now.step_seconds - last.step_seconds);
  }
  report.tokens_per_second = report.samples_per_second * run_.task_data.tokens_per_sample;
  last = now;
  return report;
}

void TrainingLoop::check_training() {
  health_.check_corruption(replica_.score().since(state_.epoch_start.score),
                           *run_.task_data.training);
  health_.check_steps(replica_.optimizer_state(), replica_.steps());
}

}  // namespace roundel::train
