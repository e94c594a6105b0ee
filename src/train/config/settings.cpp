#include "train/config/settings.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>

#include "roundel/train/input_error.hpp"

namespace roundel::train {
namespace {

using data::InputError;

nn::Graph build_graph(const Flags& flags, const TaskData& task_data, float dropout) {
  const models::Model& model = *flags.model;
  const nn::Extent extent = task_data.training->extent();
  try {
    return model.build(
        {extent, task_data.classes, dropout, flags.hidden_size.value_or(model.usual.hidden_size)});
  } catch (const nn::ShapeError& error) {
    throw InputError(task_data.training->source(),
                     fmt::format("samples of {} do not suit --model {}: {}", describe(extent),
                                 model.name, error.what()));
  }
}

/// The built-in models pass. A user's may not.
void check_graph(const Settings& settings, const TaskData& task_data) {
  const nn::Graph& graph = settings.graph;
  const auto refuse = [&](const std::string& cause) {
    throw InputError("--model " + settings.model, cause);
  };
  if (graph.parameters().empty()) refuse("has no parameters");
  task_data.task->check_output(graph, task_data.classes, settings.model);
  std::set<std::string> names;
  for (const nn::Parameter& parameter : graph.parameters()) {
    if (!names.insert(parameter.name).second) refuse("has two parameters named " + parameter.name);
  }
}

double default_rate(const models::Recipe& recipe, const Settings& settings, int ranks) {
  if (nn::is_adam(settings.optimizer.kind)) return recipe.adam_rate;
  std::int64_t batch = std::min(settings.batching.global_batch, settings.batching.samples);
  batch = make_strategy(settings.exchange)->learning_rate_batch(batch, ranks);
  if (!recipe.rate_grows) batch = std::min(batch, recipe.global_batch);
  return recipe.sgd_rate * static_cast<double>(batch) / static_cast<double>(recipe.global_batch);
}

// With --sync-bn the samples of a pass are normalised together, so only --accumulate may set the
// number of passes. Otherwise it is fitted to the rank count, to bound a rank's memory.
void choose_batches(Settings& settings, const Flags& flags, int ranks,
                    std::optional<std::int64_t> kept_global_batch) {
  std::int64_t& global_batch = settings.batching.global_batch;
  settings.passes = flags.accumulate.value_or(1);
  if (!flags.batch_size) {
    global_batch =
        flags.global_batch.value_or(kept_global_batch.value_or(flags.model->recipe.global_batch));
    if (!flags.accumulate && !settings.sync_bn) {
      const std::int64_t share = settings.batching.batch_of(0).part(0, ranks).size;
      settings.passes = static_cast<int>((share - 1) / flags.model->recipe.most_in_a_pass + 1);
    }
  } else {
    const std::int64_t at_once = *flags.batch_size * ranks;
    global_batch = kept_global_batch.value_or(at_once * settings.passes);
    if (!settings.sync_bn) {
      settings.passes =
          std::max(settings.passes, static_cast<int>((global_batch + at_once - 1) / at_once));
    }
  }
  settings.capacity = static_cast<int>(settings.micro_batch(0, 0, 0, ranks).size);
}

/// Whether, in that step, some pass normalises a single sample.
bool normalises_one_sample(const Settings& settings, std::int64_t step, int ranks) {
  const int groups = settings.sync_bn ? 1 : ranks;
  const data::Range batch = settings.batching.batch_of(step);
  // Micro-batches differ in size by at most one, so the smallest that is not empty tells.
  return batch.size < 2 * static_cast<std::int64_t>(groups) * settings.passes;
}

/// A batch norm over one value gives its shift whatever the input, so no layer before it learns.
void check_batch_norm(Settings& settings, int ranks) {
  const auto norm = std::ranges::find_if(settings.graph.nodes(), [](const nn::Node& node) {
    return std::holds_alternative<nn::BatchNorm>(node.layer) && node.input.area() == 1;
  });
  if (norm == settings.graph.nodes().end() || settings.steps == 0) return;
  const std::string cause =
      fmt::format("with samples of {}, a batch norm of {} then sees one value a channel",
                  describe(settings.graph.input()), settings.model);
  const char* remedy = settings.sync_bn || ranks == 1
                           ? "Take a larger batch or larger images, or split a step into fewer "
                             "passes; --sync-bn only joins the samples of different ranks"
                           : "Pass --sync-bn, or take a larger batch or larger images";
  if (normalises_one_sample(settings, 0, ranks)) {
    throw InputError("--batch-size or --global-batch",
                     fmt::format("leaves a micro-batch of one sample; {}, and the layers before it "
                                 "cannot learn. {}",
                                 cause, remedy));
  }
  const std::int64_t last = settings.batching.steps_per_epoch() - 1;
  if (last < settings.steps && normalises_one_sample(settings, last, ranks)) {
    settings.notes.push_back(fmt::format(
        "the short last batch of each epoch leaves a micro-batch of one sample; {}, and the layers "
        "before it learn nothing from that sample. Another --global-batch{} avoids it",
        cause, settings.sync_bn || ranks == 1 ? "" : ", or --sync-bn,"));
  }
}

// Stopping early leaves the schedule alone, so a short run is the start of the full one.
void choose_schedule(Settings& settings, const Flags& flags, int ranks, bool is_resumed) {
  constexpr double max_share_of_warmup = 0.2;
  const models::Recipe& recipe = flags.model->recipe;
  const std::int64_t steps_per_epoch = settings.batching.steps_per_epoch();
  const std::int64_t total_steps =
      std::max(settings.planned_epochs * steps_per_epoch, settings.steps);
  const double epochs = static_cast<double>(total_steps) / static_cast<double>(steps_per_epoch);
  const nn::ScheduleKind kind = flags.schedule.value_or(recipe.schedule);
  settings.warmup_epochs = flags.warmup_epochs.value_or(
      kind == nn::ScheduleKind::constant
          ? 0
          : std::min(recipe.warmup_epochs, max_share_of_warmup * epochs));
  const std::int64_t warmup_steps =
      std::llround(std::min(settings.warmup_epochs * static_cast<double>(steps_per_epoch), 1e18));
  settings.schedule = {kind, flags.lr.value_or(default_rate(recipe, settings, ranks)), warmup_steps,
                       total_steps};
  // A resumed run inherits its warm-up as if it were given, and --steps may only pause it.
  const std::int64_t length = is_resumed ? total_steps : settings.steps;
  if (flags.warmup_epochs && settings.steps > 0 && warmup_steps > length) {
    settings.notes.push_back(fmt::format(
        "--warmup-epochs {:g} is {} steps, but the run has only {}, so the rate never reaches {:g}",
        settings.warmup_epochs, warmup_steps, length, settings.schedule.peak_rate));
  }
}

}  // namespace

// With --sync-bn the step is cut into passes first, so that the samples which are normalised
// together do not depend on the rank count.
data::Range Settings::micro_batch(std::int64_t step, int pass, int rank, int ranks) const {
  const data::Range batch = batching.batch_of(step);
  return sync_bn ? batch.part(pass, passes).part(rank, ranks)
                 : batch.part(rank, ranks).part(pass, passes);
}

Settings resolve_settings(const Flags& flags, const TaskData& task_data, int ranks,
                          std::optional<std::int64_t> kept_global_batch) {
  check_flags_suit_model(flags);
  const models::Recipe& recipe = flags.model->recipe;
  Settings settings;
  settings.model = flags.model->name;
  settings.dropout = static_cast<float>(flags.dropout.value_or(recipe.dropout));
  settings.label_smoothing = static_cast<float>(flags.label_smoothing.value_or(0));
  settings.sync_bn = flags.sync_bn;
  settings.precision = flags.precision;
  settings.exchange = {flags.compression.value_or(Compression::none),
                       flags.powersgd_rank.value_or(settings.exchange.powersgd_rank), flags.adasum,
                       flags.shard_optimizer, flags.local_steps.value_or(0)};
  settings.exchange.check();
  settings.augment = !flags.no_augment;
  settings.patience = flags.patience.value_or(0);
  if (flags.patience && !task_data.validation) {
    throw InputError("--patience", "needs validation data; pass --val-data");
  }
  settings.graph = build_graph(flags, task_data, settings.dropout);
  check_graph(settings, task_data);
  settings.seed = flags.seed.value_or(0);
  settings.shuffle = !flags.no_shuffle;
  settings.checkpoint_every = flags.checkpoint_every.value_or(0);

  settings.checkpoint_interval = flags.checkpoint_interval.value_or(settings.checkpoint_interval);
  settings.batching.samples = task_data.training->size();
  choose_batches(settings, flags, ranks, kept_global_batch);

  settings.planned_epochs = flags.epochs.value_or(recipe.epochs);
  settings.steps =
      flags.steps.value_or(settings.planned_epochs * settings.batching.steps_per_epoch());
  check_batch_norm(settings, ranks);
  settings.optimizer = {flags.optimizer.value_or(recipe.optimizer),
                        flags.momentum.value_or(recipe.momentum),
                        flags.weight_decay.value_or(recipe.weight_decay),
                        flags.clip_norm ? flags.clip_norm : recipe.clip_norm,
                        flags.clip_value,
                        flags.precision == nn::Precision::fp16};

  choose_schedule(settings, flags, ranks, kept_global_batch.has_value());
  return settings;
}

std::string fingerprint(const Settings& settings, const TaskData& task_data) {
  const nn::OptimizerSettings& optimizer = settings.optimizer;
  std::string text;
  const auto line = [&](const char* flag, const auto& value) {
    text += fmt::format("{}: {}\n", flag, value);
  };
  line("--model", settings.model);
  line("--data", task_data.training_identity);
  line("--val-data", task_data.validation_identity);
  line("--num-classes", task_data.classes);
  line("--dropout", settings.dropout);
  line("--global-batch or --batch-size", fmt::format("{} a step", settings.batching.global_batch));
  line("--steps or --epochs",
       fmt::format("{} of {} steps", settings.steps, settings.schedule.total_steps));
  line("--optimizer", name_of(optimizer.kind));
  line("--lr", settings.schedule.peak_rate);
  line("--momentum", optimizer.momentum);
  line("--weight-decay", optimizer.weight_decay);
  line("--clip-norm", optimizer.clip_norm.value_or(INFINITY));
  line("--clip-value", optimizer.clip_value.value_or(INFINITY));
  line("--schedule", name_of(settings.schedule.kind));
  line("--warmup-epochs", fmt::format("{} steps", settings.schedule.warmup_steps));
  line("--label-smoothing", settings.label_smoothing);
  line("--sync-bn", settings.sync_bn);
  line("--accumulate",
       fmt::format("{} passes with --sync-bn", settings.sync_bn ? settings.passes : 0));
  line("--dtype", name_of(settings.precision));
  line("--compress, --adasum, --shard-optimizer or --local-steps",
       "'" + settings.exchange.describe() + "'");
  line("--hidden-size", fmt::format("{} weights", settings.graph.weight_count()));
  line("--no-augment", !settings.augment);
  line("--patience", settings.patience);
  line("--seed", settings.seed);
  line("--no-shuffle", !settings.shuffle);
  line("--checkpoint-every", settings.checkpoint_every);
  line("--checkpoint-interval", fmt::format("{} s", settings.checkpoint_interval));
  return text;
}

void check_same(const std::string& own_fingerprint, const std::string& root_fingerprint) {
  std::istringstream own_lines(own_fingerprint);
  std::istringstream root_lines(root_fingerprint);
  for (std::string own, root; std::getline(own_lines, own) && std::getline(root_lines, root);) {
    if (own == root) continue;
    const std::size_t colon = own.find(": ");
    throw InputError(own.substr(0, colon),
                     fmt::format("must be the same on all ranks, but is {} here and {} on rank 0",
                                 own.substr(colon + 2), root.substr(root.find(": ") + 2)));
  }
}

}  // namespace roundel::train
