#include "train/training_loop.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <algorithm>
#include <numeric>

#include "train/agreement.hpp"
#include "train/file_deadline.hpp"
#include "train/stop_signals.hpp"
#include "train/weights_file.hpp"

namespace roundel::train {
namespace {

/// All ranks read the loss at the same steps, so they agree on a divergence without a message.
constexpr std::int64_t steps_between_records = 50;

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double peak_rss_mib() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

const char* name_of(GpuPath path) {
  switch (path) {
    case GpuPath::nccl:
      return "nccl";
    case GpuPath::nccl_and_mpi:
      return "nccl+mpi";
    case GpuPath::mpi:
      return "mpi";
    default:
      return "";
  }
}

}  // namespace

TrainingLoop::TrainingLoop(Context& context, PreparedRun run, int terminal_columns)
    : context_(context),
      run_(std::move(run)),
      replica_(context, *run_.kernels, run_.settings, run_.inputs, std::move(run_.initial_values),
               run_.start),
      state_(run_.start),
      stop_request_(context, run_.deadline),
      shown_(run_.start.totals) {
  if (Outputs* outputs = run_.outputs.get()) {
    progress_.emplace(run_.settings, context.size(), terminal_columns);
    writer_.emplace(
        outputs->checkpoints, replica_.state().layout(), outputs->kept_checkpoints,
        CheckpointWriter::Hooks{
            .before_writing = [outputs] { outputs->metrics.sync(); },
            .warn = [&context](const std::string& text) { context.log(LogLevel::warning, text); }});
    if (run_.start.step < run_.settings.steps) writer_->snapshot();  // Readies its memory.
  }
  start_ = Clock::now();
}

void TrainingLoop::run() {
  defer_termination();
  if (progress_) progress_->start(run_.inputs, describe_job(), seconds());
  // A resumed run may have less patience than it has used.
  if ((at_end_of_epoch() || out_of_patience()) && !state_.epoch_is_closed()) end_epoch();
  while (replica_.steps() < run_.settings.steps && !out_of_patience()) train_step();
  finish();
}

void TrainingLoop::interrupt() {
  if (progress_) progress_->clear();
}

void TrainingLoop::train_step() {
  if (run_.deadline) stop_request_.set_lead(time_to_stop());
  stop_request_.pending();  // Gives the word a forward pass to travel in before the vote.
  const bool all_want_stop = replica_.step(wants_stop_);
  const std::int64_t step = replica_.steps();
  if (step % steps_between_records == 0) {
    check_training();
    record("steps", report_since(state_.recorded));
  }
  if (progress_ && progress_->due(seconds())) progress_->update(report_since(shown_));

  if (at_end_of_epoch()) return end_epoch();
  if (all_want_stop) {
    if (const auto cause = stop_request_.agree()) stop(*cause);
  }
  const std::int64_t every = run_.settings.checkpoint_every;
  if (every > 0 && step % every == 0) save();
}

bool TrainingLoop::at_end_of_epoch() const {
  const std::int64_t step = replica_.steps();
  return step == run_.settings.steps ||
         (step > 0 && step % run_.settings.batching.steps_per_epoch() == 0);
}

void TrainingLoop::end_epoch() {
  replica_.timer().pause();
  Mark end = state_.epoch_start;
  Report report = report_since(end);
  check_training();
  const data::Dataset* validation = run_.inputs.validation.get();
  if (validation != nullptr) {
    report.validation = replica_.validate(*validation, wants_stop_);
    report.seconds = seconds();
    health_.check_corruption(report.validation, *validation);
    health_.require_finite(report.validation.loss_sum, "the validation loss", report.step);
  }
  const std::optional<std::string> cause = stop_request_.agree();
  // A validation that was broken off is done again by the next job.
  if (cause && validation != nullptr && report.validation.samples < validation->size()) {
    stop(*cause);
  }

  record("epoch", report);
  if (progress_) progress_->end_epoch(report);
  state_.last_epoch = report;
  // An epoch that --steps cuts short stays open, in case the run is extended.
  if (report.step % run_.settings.batching.steps_per_epoch() == 0) {
    state_.epoch_start = end;
    if (report.validation.targets > 0) note_validation(report.validation);
  }
  if (report.step == run_.settings.steps || out_of_patience()) {
    note_medians();
  } else if (cause) {
    stop(*cause);
  }
  if (report.step > 0) save();
}

void TrainingLoop::save() {
  replica_.timer().pause();
  take_snapshot();
  if (!writer_) return;
  // Weights that have diverged but are finite stay as they are, since every step is skipped.
  if (state_.optimizer.failures_in_a_row == 0) return writer_->write_in_background(state_);
  context_.log(LogLevel::warning,
               fmt::format("step {} was not saved: its loss is not finite", state_.step));
}

void TrainingLoop::stop(const std::string& cause) {
  note_medians();
  take_snapshot();
  const Profile profile = replica_.timer().gather();
  int status = status_stopped;
  if (writer_ && progress_) {
    if (const std::string problem = writer_->write_now(state_); problem.empty()) {
      progress_->show(profile);
      progress_->stop(state_.step, cause, run_.outputs->folder.path());
    } else {
      interrupt();
      print_error(fmt::format("stopping because {}, but {}", cause, problem));
      status = status_failed;
    }
  }
  context_.broadcast(Tensor(&status, {1}), 0, "saved");
  throw JobEnded{status};
}

void TrainingLoop::take_snapshot() {
  state_.step = replica_.steps();
  state_.totals = mark_now();  // Waits for the back end, which is training until then.
  state_.seconds = seconds();
  state_.optimizer = replica_.optimizer_state();
  check_training();
  const auto start = Clock::now();
  // An exchange that failed on another rank's GPU may have left any values here. Then this throws.
  if (context_.gpu() >= 0) context_.barrier("snapshot");
  replica_.state().copy(writer_ ? writer_->snapshot() : std::span<float>());
  longest_pause_ = std::max(longest_pause_, seconds_since(start));
}

void TrainingLoop::note_medians() {
  // A job that makes no step reports those of the job before.
  if (replica_.steps() == run_.start.step) return;
  state_.samples_per_second = replica_.step_log().median_samples_per_second();
  state_.step_times = replica_.step_log().median_times();
}

void TrainingLoop::record(const char* kind, const Report& report) {
  if (!run_.outputs) return;
  const std::string warning = run_.outputs->metrics.append(kind, report);
  if (!warning.empty()) context_.log(LogLevel::warning, warning);
}

double TrainingLoop::time_to_stop() const {
  // Up to three steps for all ranks to vote, and three that a GPU may have queued.
  constexpr double steps_to_stop = 6;
  // The last checkpoint may have to wait for the one before.
  const double writing = writer_ ? 2 * writer_->expected_seconds() : 0;
  const auto steps = static_cast<double>(replica_.steps() - run_.start.step);
  return writing + (steps > 0 ? steps_to_stop * seconds_since(start_) / steps : 0);
}

void TrainingLoop::finish() {
  const Profile profile = replica_.timer().gather();
  Summary summary = describe_job();
  summary.buckets = replica_.timer().buckets();
  if (writer_) summary.saving = writer_->finish();
  writer_.reset();  // Its snapshot makes room for the copy below.

  // No loss has seen the last update. A sum of floats in a double is finite only if they all are.
  const std::vector<float> weights = replica_.weights();
  health_.require_finite(std::accumulate(weights.begin(), weights.end(), 0.0), "a weight",
                         replica_.steps());

  summary.last_epoch = state_.last_epoch;
  summary.samples_per_second = state_.samples_per_second;
  summary.step_times = state_.step_times;
  summary.skipped_steps = state_.step - state_.optimizer.updates;
  summary.loss_scale = state_.optimizer.loss_scale;
  summary.stopped_early = replica_.steps() < run_.settings.steps;
  summary.saving.longest_pause = longest_pause_;
  summary.peak_rss_mib = peak_rss_mib();
  // This also vouches for the weights: every rank has now finished its last step on its GPU, and
  // the call throws if any of them saw an exchange fail.
  context_.allreduce(Tensor(&summary.peak_rss_mib, {1}), Reduction::max, "peak memory");
  if (run_.outputs) {
    const RunFolder& folder = run_.outputs->folder;
    const CallDeadline deadline = file_deadline("for the model to be written to --out");
    // The summary comes last, so that its presence means a finished run.
    save_weights(folder.model_path(), run_.settings.graph, weights, state_.optimizer.updates,
                 run_.description);
    folder.write_summary(summary, profile);
    if (progress_) progress_->finish(summary, profile, folder.path());
  }
}

Summary TrainingLoop::describe_job() const {
  Summary summary;
  summary.model = run_.settings.model;
  summary.device = run_.kernels->device();
  summary.gpu_path = name_of(context_.gpu_path());
  summary.precision = train::name_of(run_.settings.precision);
  summary.of_dialogues = run_.settings.graph.has_sequences();
  summary.unigram_perplexity = run_.inputs.unigram_perplexity;
  summary.exchange = run_.settings.exchange.describe();
  summary.tf32 = run_.tf32;
  summary.nondeterministic = run_.nondeterministic;
  summary.ranks = context_.size();
  summary.nodes = context_.nodes();
  summary.threads = run_.threads;
  summary.global_batch = run_.settings.batching.global_batch;
  summary.seed = run_.settings.seed;
  summary.first_step = run_.start.step;
  return summary;
}

double TrainingLoop::seconds() const { return run_.start.seconds + seconds_since(start_); }

Mark TrainingLoop::mark_now() {
  return {replica_.score(), run_.start.totals.step_seconds + replica_.step_log().total_seconds()};
}

Report TrainingLoop::report_since(Mark& mark) {
  const Mark now = mark_now();
  Report report;
  report.step = replica_.steps();
  report.seconds = seconds();
  report.training = now.score.since(mark.score);
  if (report.training.samples > 0) {
    report.epoch = run_.settings.batching.epoch_of(report.step - 1) + 1;
    report.rate = run_.settings.schedule.rate(report.step - 1);
    report.samples_per_second =
        static_cast<double>(report.training.samples) / (now.step_seconds - mark.step_seconds);
  }
  mark = now;
  return report;
}

void TrainingLoop::check_training() {
  health_.check_corruption(replica_.score().since(state_.epoch_start.score), *run_.inputs.training);
  health_.check_steps(replica_.optimizer_state(), replica_.steps());
}

void TrainingLoop::note_validation(const Score& score) {
  const bool best = state_.best_validation_loss < 0 || score.loss() < state_.best_validation_loss;
  if (best) state_.best_validation_loss = score.loss();
  state_.epochs_since_best = best ? 0 : state_.epochs_since_best + 1;
}

bool TrainingLoop::out_of_patience() const {
  return run_.settings.patience > 0 && state_.epochs_since_best >= run_.settings.patience;
}

}  // namespace roundel::train
