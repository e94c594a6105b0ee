#include "train/preparation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

#include "nn/cuda_back_end.hpp"
#include "roundel/train/input_error.hpp"
#include "train/agreement.hpp"
#include "train/console.hpp"
#include "train/earlier_run.hpp"
#include "train/file_deadline.hpp"
#include "train/model_description.hpp"
#include "train/resumption.hpp"
#include "train/thread_count.hpp"
#include "train/weights_file.hpp"

namespace roundel::train {
namespace {

/// Flags that are legal but may not do what their user expects.
void print_notes(const Context& context, const Flags& flags, const PreparedRun& run) {
  for (const std::string& note : run.inputs.notes) warn(context, note);
  for (const std::string& note : run.settings.notes) warn(context, note);
  if (flags.momentum && nn::is_adam(run.settings.optimizer.kind)) {
    context.log(LogLevel::warning, fmt::format("--momentum has no effect with --optimizer {}",
                                               name_of(run.settings.optimizer.kind)));
  }
  if (flags.powersgd_rank && run.settings.exchange.compression != Compression::powersgd) {
    context.log(LogLevel::warning, "--powersgd-rank has no effect without --compress powersgd");
  }
  if (context.gpu() < 0 && run.settings.graph.has_sequences() &&
      run.settings.precision != nn::Precision::fp32) {
    context.log(LogLevel::warning,
                "on the CPU, layers on sequences compute in fp32 whatever --dtype says");
  }
  const std::vector<std::int32_t>& labels = run.inputs.training->labels();
  if (const int labelled = *std::max_element(labels.begin(), labels.end()) + 1;
      flags.init_from && !flags.num_classes && run.settings.steps > 0 &&
      !run.settings.graph.has_sequences() && labelled < run.inputs.classes) {
    context.log(LogLevel::warning,
                fmt::format("the labels reach only {} of the {} classes of --init-from, whose last "
                            "layer is kept. --num-classes {} would replace it",
                            labelled, run.inputs.classes, std::max(labelled, 2)));
  }
  // OpenMP reads this variable when it is loaded, which is too early for us to set it.
  if (run.threads > std::max(context.core_share(), 1.0) &&
      std::getenv("OMP_WAIT_POLICY") == nullptr) {
    context.log(LogLevel::warning,
                fmt::format("--threads {} is more than this rank's share of the cores, {:.2g}, and "
                            "idle threads spin. Use fewer, give the ranks more cores (mpirun "
                            "--bind-to none), or set OMP_WAIT_POLICY=passive",
                            run.threads, context.core_share()));
  }
}

std::unique_ptr<nn::Kernels> make_kernels(Context& context, const Flags& flags,
                                          const PreparedRun& run) {
  const nn::Precision precision = run.settings.precision;
  if (context.gpu() < 0) {
    if (nn::cpu_computes_in(precision)) {
      return nn::make_cpu_kernels(run.threads, precision, run.settings.graph.needs_floats());
    }
    throw data::InputError(
        "--dtype", fmt::format("this processor cannot compute in {}. Use --dtype {}, or a GPU",
                               name_of(precision),
                               nn::cpu_computes_in(nn::Precision::bf16) ? "bf16" : "fp32"));
  }
  for (const nn::Node& node : run.settings.graph.nodes()) {
    if (const auto* own = std::get_if<nn::Own>(&node.layer);
        own != nullptr && !own->layer->runs_on_gpus()) {
      throw data::InputError("--device",
                             fmt::format("layer {} of {} does not run on GPUs; pass --device cpu",
                                         node.index, run.settings.model));
    }
  }
  try {
    return nn::make_cuda_kernels(
        {context.gpu(), run.tf32, [&context] { context.check(); }, precision,
         run.settings.graph.needs_floats(), !flags.nondeterministic,
         [&context](const std::string& line) { context.log(LogLevel::debug, line); }});
  } catch (const nn::PrecisionMissing& error) {
    throw data::InputError("--dtype", error.what());
  } catch (const nn::BackEndMissing& error) {
    throw data::InputError("--device", fmt::format("{}, or pass --device cpu", error.what()));
  }
}

std::vector<float> first_weights(const Flags& flags, const Settings& settings) {
  if (!flags.init_from) return settings.graph.initial_weights(settings.seed);
  const std::string& path = *flags.init_from;
  if (is_checkpoint(path)) CheckpointFile(path).verify();
  const int stored = stored_classes(path, *flags.model);
  const int classes = settings.graph.output().channels;
  if (stored == classes || settings.graph.has_sequences())
    return load_weights(path, settings.graph);
  std::vector<float> weights = load_weights_but_head(path, settings.graph, settings.seed);
  fmt::print("{} has {} classes and this run has {}, so the last layer is replaced by a new one\n",
             path, stored, classes);
  return weights;
}

/// The stages of prepare(), and what they hand on to each other.
class Preparation {
 public:
  Preparation(Context& context, const Flags& given)
      : context_(context), given_(given), flags_(given) {}

  PreparedRun finish() && {
    find_checkpoint();
    resolve();
    compare_ranks();
    compare_with_earlier_run();
    run_.threads = flags_.threads.value_or(default_threads(context_));
    run_.tf32 = context_.gpu() >= 0 && !flags_.no_tf32;
    run_.nondeterministic = flags_.nondeterministic;
    on_all_ranks(&context_, [&] { run_.kernels = make_kernels(context_, flags_, run_); });
    on_root([&] {
      run_.deadline = find_deadline(flags_.time_limit, warn_);
      const CheckpointFile* saved = checkpoint();
      run_.initial_values = saved != nullptr ? read_values(*saved, run_.settings)
                                             : InitialValues{first_weights(flags_, run_.settings)};
      open_outputs();
      print_notes(context_, given_, run_);
    });
    return std::move(run_);
  }

 private:
  void on_root(const std::function<void()>& work) {
    on_all_ranks(&context_, [&] {
      if (context_.rank() == 0) work();
    });
  }

  /// Null except on rank 0 of a run that goes on from one.
  const CheckpointFile* checkpoint() const {
    return earlier_ && earlier_->newest ? &*earlier_->newest : nullptr;
  }

  void find_checkpoint() {
    std::string saved;
    on_root([&] {
      if (!given_.resume || !given_.out) return;
      if (auto folder = RunFolder::reopen(*given_.out)) earlier_.emplace(std::move(*folder), warn_);
      if (checkpoint() != nullptr) saved = encode(checkpoint()->state());
    });
    saved = context_.broadcast_bytes(saved, 0, "checkpoint");
    resuming_ = !saved.empty();
    if (resuming_) run_.start = decode_run_state(saved);
  }

  StoredModel share_stored_model() {
    StoredModel stored;
    on_root([&] {
      if (resuming_) {
        stored = {.classes = saved_classes(run_.start), .vocabulary = run_.start.vocabulary};
      } else if (given_.init_from) {
        stored = inspect_model(*given_.init_from, *given_.model);
      }
    });
    std::array sizes{stored.classes, stored.hidden_size};
    context_.broadcast(sizes, 0, "stored sizes");
    return {sizes[0], sizes[1], 0, context_.broadcast_bytes(stored.vocabulary, 0, "vocabulary")};
  }

  void resolve() {
    const StoredModel stored = share_stored_model();
    if (!flags_.hidden_size && stored.hidden_size > 0) flags_.hidden_size = stored.hidden_size;
    on_all_ranks(&context_, [&] {
      std::optional<std::int64_t> global_batch;
      if (resuming_) {
        flags_ = inherit_flags(given_, run_.start);
        global_batch = saved_global_batch(run_.start);
      }
      const CallDeadline deadline =
          file_deadline("at start-up for the data to be opened and indexed");
      run_.inputs = open_inputs(flags_, stored);
      run_.settings = resolve_settings(flags_, run_.inputs, context_.size(), global_batch);
      run_.description = describe_model(run_.settings.model, run_.inputs);
      record_settings(run_.start, flags_, run_.settings, run_.inputs);
    });
  }

  void compare_ranks() {
    const std::string own = fingerprint(run_.settings, run_.inputs) +
                            "--init-from: " + flags_.init_from.value_or("not given") + "\n";
    const std::string roots = context_.broadcast_bytes(own, 0, "settings");
    on_all_ranks(&context_, [&] { check_same(own, roots); });
  }

  void compare_with_earlier_run() {
    int finished = 0;
    on_root([&] {
      if (!earlier_) return;
      std::vector<std::string> changes;
      if (const CheckpointFile* saved = checkpoint()) {
        changes = check_same_run(saved->state(), run_.start, saved->path());
      }
      if (earlier_->has_finished(run_.settings)) {
        finished = 1;
        fmt::print("the run in {} has already finished; a larger {} extends it\n",
                   earlier_->folder.path(),
                   flags_.patience ? "--steps, --epochs or --patience" : "--steps or --epochs");
      } else if (const CheckpointFile* saved = checkpoint()) {
        for (const std::string& change : changes) warn_(change);
        warn_of_refitting(saved->state());
      }
    });
    context_.broadcast(Tensor(&finished, {1}), 0, "finished");
    if (finished != 0) throw JobEnded{0};
  }

  void warn_of_refitting(const RunState& saved) const {
    const Settings& settings = run_.settings;
    const std::int64_t global_batch = settings.batching.global_batch;
    if (flags_.batch_size &&
        *flags_.batch_size * context_.size() * flags_.accumulate.value_or(1) != global_batch) {
      warn_(fmt::format(
          "the global batch stays {}, so --batch-size {} only limits a pass: each rank takes up to "
          "{} x {} samples in a step",
          global_batch, *flags_.batch_size, settings.passes, settings.capacity));
    }
    if (settings.schedule.kind != nn::ScheduleKind::constant &&
        settings.schedule.total_steps != saved.schedule_steps) {
      warn_(fmt::format("the {} schedule spanned {} steps and now spans {}, which moves the rate",
                        name_of(settings.schedule.kind), saved.schedule_steps,
                        settings.schedule.total_steps));
    }
  }

  void open_outputs() {
    EarlierRun claimed =
        earlier_ ? std::move(*earlier_)
                 : EarlierRun(RunFolder::create(flags_.out, run_.settings.model), warn_);
    if (const std::string& warning = claimed.folder.lock().warning(); !warning.empty()) {
      warn_(warning);
    }
    if (flags_.resume && !resuming_) {
      fmt::print("{} holds no checkpoint, so the run starts afresh\n", claimed.folder.path());
    }
    MetricsLog metrics = claimed.folder.begin(run_.start);
    claimed.checkpoints.clear_debris();
    run_.outputs = std::make_unique<Outputs>(
        Outputs{std::move(claimed.folder), std::move(metrics), std::move(claimed.checkpoints),
                flags_.keep_checkpoints.value_or(default_kept_checkpoints)});
  }

  Context& context_;
  const Flags& given_;
  Flags flags_;  ///< With what a checkpoint adds to those.
  CheckpointFolder::Warn warn_ = [&context = context_](const std::string& message) {
    warn(context, message);
  };
  std::optional<EarlierRun> earlier_;
  bool resuming_ = false;
  PreparedRun run_;
};

}  // namespace

PreparedRun prepare(Context& context, const Flags& flags) {
  return Preparation(context, flags).finish();
}

}  // namespace roundel::train
