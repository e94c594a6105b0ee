#include "train/launch/host_limits.hpp"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fmt/core.h>
#include <algorithm>
#include <fstream>
#include <set>
#include "base/counts.hpp"

namespace roundel::train {
namespace {

namespace fs = std::filesystem;

/// The number at that place in a cgroup's file, or 0 for a missing file, "max" and -1.
double cgroup_number(const fs::path& file, int place = 0) {
  std::ifstream words(file);
  std::string word;
  for (int left = place; left >= 0; --left) words >> word;
  return words ? std::max(std::atof(word.c_str()), 0.0) : 0;
}

/// Reads the files of both versions of cgroups, since a folder has only those of its own.
void add_cgroup(HostLimits& limits, const fs::path& folder) {
  struct stat status {};
  if (::stat(folder.c_str(), &status) != 0) return;
  const std::uint64_t identity = status.st_ino ^ (std::uint64_t{status.st_dev} << 32U);
  const double bytes =
      cgroup_number(folder / "memory.max") + cgroup_number(folder / "memory.limit_in_bytes");
  if (bytes > 0) limits.memory.push_back({"the job's cgroup allows", bytes, identity});
  const double quota =
      cgroup_number(folder / "cpu.max") + cgroup_number(folder / "cpu.cfs_quota_us");
  const double period =
      cgroup_number(folder / "cpu.max", 1) + cgroup_number(folder / "cpu.cfs_period_us");
  if (quota > 0 && period > 0) {
    limits.cores.push_back({"the job's cgroup allows", quota / period, identity});
  }
}

// Each line is ID:CONTROLLERS:PATH. Version 2 names no controllers, and version 1 mounts each list
// in a folder of that name. The limits of a cgroup's parents hold too.
void add_cgroups(HostLimits& limits, const fs::path& root) {
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    fs::path folder = root / "sys/fs/cgroup" / controllers;
    add_cgroup(limits, folder);
    for (const fs::path& part : fs::path(path).relative_path()) add_cgroup(limits, folder /= part);
  }
}

/// Whether the backward pass recomputes this value from a norm's input instead of storing it.
bool is_recomputed(const nn::Graph& graph, int index) {
  if (index != nn::Value::graph_input && graph.nodes()[index].op.name == "relu") {
    index = graph.nodes()[index].sources.front().node;
  }
  return index != nn::Value::graph_input && graph.nodes()[index].op.name.ends_with("_norm");
}

/// The elements of one sample that the backward pass needs. They are the inputs of layers with
/// parameters and of a transformer's other ops, or with --recompute those of the blocks.
double elements_saved_for_backward(const nn::Graph& graph, bool recomputes_blocks) {
  const std::set<std::string> saving_ops{"causal_attention", "gelu", "gelu_tanh", "silu", "swiglu"};
  const bool keeps_logits = graph.nodes().back().op.name != "linear_cross_entropy";
  const bool has_blocks = std::ranges::any_of(
      graph.nodes(), [](const nn::Node& node) { return node.op.name == "add"; });
  std::set<int> counted;
  double elements = keeps_logits ? static_cast<double>(graph.output().count()) : 0;
  for (const nn::Node& node : graph.nodes()) {
    if (recomputes_blocks && has_blocks) {
      if (node.op.name == "add") elements += static_cast<double>(node.output.count());
    } else if (node.parameter_count > 0 || saving_ops.contains(node.op.name)) {
      for (const nn::Value& source :
           std::span(node.sources).first(node.parameter_count > 0 ? 1 : node.sources.size())) {
        if (is_recomputed(graph, source.node) || !counted.insert(source.node).second) continue;
        elements += static_cast<double>(source.extent.count());
      }
    }
  }
  return elements;
}

double trained_bytes(const nn::Graph& graph) {
  std::size_t count = 0;
  for (const nn::Parameter& parameter : graph.parameters())
    count += parameter.requires_grad ? parameter.count() : 0;
  return static_cast<double>(sizeof(float) * count);
}

std::string in_gibibytes(double bytes) { return fmt::format("{:.1f} GiB", bytes / (1 << 30)); }

[[noreturn]] void refuse_transformer(const Settings& settings, const std::string& figures,
                                     bool is_too_large, const char* fewer_ranks) {
  const Flags& flags = settings.flags;
  if (is_too_large) {
    throw data::InputError(
        "--model",
        fmt::format("{} needs {}. Use {}{}a smaller model{}", settings.model, figures,
                    flags.lora_rank ? "" : "--lora-rank 8, ",
                    flags.lora_rank || flags.shard_optimizer ? "" : "--shard-optimizer, ",
                    fewer_ranks));
  }
  throw data::InputError(
      "--seq-len",
      fmt::format("a micro-batch of {} of {} tokens needs {}. Use {}{}a shorter --seq-len{}",
                  counted(settings.capacity, "sample"), settings.graph.input().width, figures,
                  flags.recompute ? "" : "--recompute, ",
                  settings.capacity > 1 ? "a smaller --batch-size, " : "", fewer_ranks));
}

}  // namespace

HostLimits read_host_limits(const fs::path& root) {
  HostLimits limits;
  const double installed =
      static_cast<double>(::sysconf(_SC_PHYS_PAGES)) * static_cast<double>(::sysconf(_SC_PAGESIZE));
  limits.memory.push_back({"this machine has", installed, /*identity=*/1});
  add_cgroups(limits, root);
  for (const auto& [resource, name] :
       {std::pair{RLIMIT_AS, "ulimit -v allows"}, {RLIMIT_DATA, "ulimit -d allows"}}) {
    if (rlimit limit{}; ::getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
      limits.memory.push_back({name, static_cast<double>(limit.rlim_cur)});
    }
  }
  return limits;
}

HostLimits share_host_limits(Context& context) {
  HostLimits limits = read_host_limits();
  const std::uint64_t host = std::hash<std::string>()(context.host_name(context.rank()));
  for (std::vector<HostLimit>* kind : {&limits.memory, &limits.cores}) {
    std::vector<std::int64_t> keys;
    for (const HostLimit& limit : *kind) {
      keys.push_back(static_cast<std::int64_t>(host + limit.identity));
    }
    const Rows all = context.allgather(ConstTensor(keys.data(), {std::ssize(keys)}), "host limits");
    const Span<const std::int64_t> all_keys = all.view<const std::int64_t>();
    for (std::size_t index = 0; index < keys.size(); ++index) {
      HostLimit& limit = (*kind)[index];
      if (limit.identity != 0)
        limit.ranks = static_cast<int>(std::count(all_keys.begin(), all_keys.end(), keys[index]));
    }
  }
  return limits;
}

MemoryNeed estimate_memory(const Settings& settings, const TaskData& task_data, int ranks,
                           bool on_gpu) {
  const nn::Graph& graph = settings.graph;
  const auto weights = static_cast<double>(sizeof(float) * graph.weight_count());
  const double trained = trained_bytes(graph);
  const double moments = (nn::is_adam(settings.optimizer.kind) ? 2 : 1) * trained;
  const std::int64_t batches_ahead =
      std::clamp<std::int64_t>(settings.steps * settings.micro_batches, 1, 5);
  const auto samples = static_cast<double>(
      batches_ahead * nn::sample_bytes(task_data.training->extent(), task_data.training->type()));
  const bool takes_snapshots = settings.steps > 0 && !settings.recipe.streams_checkpoints;
  MemoryNeed need{0, samples * settings.capacity, takes_snapshots ? weights + moments : 0};
  if (on_gpu) return need;

  const double gradients = (settings.micro_batches > 1 ? 2 : 1) * trained;
  need.model =
      weights + gradients + make_strategy(settings.exchange)->state_bytes(trained, moments, ranks);
  const bool in_floats = settings.flags.precision == nn::Precision::fp32 || graph.needs_floats();
  need.batches += elements_saved_for_backward(graph, settings.flags.recompute) *
                  (in_floats ? 4 : 2) * settings.capacity;
  return need;
}

void check_memory(const MemoryNeed& need, std::span<const HostLimit> limits,
                  const Settings& settings, bool saves) {
  for (const HostLimit& limit : limits) {
    const double fixed = need.model * limit.ranks + (saves ? need.checkpoint : 0);
    const double total = fixed + need.batches * limit.ranks;
    if (total <= limit.amount) continue;
    const std::string figures = fmt::format(
        "at least {} on each rank, and {} for {} here{}; {} {}",
        in_gibibytes(need.model + need.batches), in_gibibytes(total), counted(limit.ranks, "rank"),
        need.checkpoint > 0 ? " with the checkpoint" : "", limit.name, in_gibibytes(limit.amount));
    const char* fewer_ranks = limit.ranks > 1 ? ", or fewer ranks on each node" : "";
    if (settings.graph.inputs().front().causal)
      refuse_transformer(settings, figures, fixed > limit.amount, fewer_ranks);
    if (fixed > limit.amount) {
      throw data::InputError(
          "--model", fmt::format("{} on samples of {} with {} classes and --optimizer {} needs {}. "
                                 "Take a smaller model{}",
                                 settings.model, describe(settings.graph.input()),
                                 settings.graph.output().channels, name_of(settings.optimizer.kind),
                                 figures, fewer_ranks));
    }
    throw data::InputError(
        settings.flags.batch_size ? "--batch-size" : "--global-batch",
        fmt::format("a micro-batch of {} needs {}. Take a smaller batch, {}--accumulate{}",
                    counted(settings.capacity, "sample"), figures, limit.ranks > 1 ? "" : "or ",
                    fewer_ranks));
  }
}

}  // namespace roundel::train
