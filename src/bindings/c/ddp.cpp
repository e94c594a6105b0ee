// The C API's gradients and training helpers.
#include <iterator>

#include "base/text.hpp"
#include "bindings/c/boundary.hpp"
#include "roundel/roundel.hpp"

struct roundel_gradients {
  roundel::Gradients gradients;
};

struct roundel_local_sgd {
  roundel::LocalSgd local;
};

struct roundel_metrics {
  roundel::Metrics metrics;
};

struct roundel_sampler {
  roundel::Sampler sampler;
  roundel::Shard latest{};
};

namespace roundel::c_api {
namespace {

template <class Handle>
auto& gradients_of(Handle* handle) {
  return deref(handle, "gradients").gradients;
}

roundel_gradient_options default_gradient_options() {
  const GradientOptions options;
  return {0,
          static_cast<roundel_reduction>(options.reduction),
          static_cast<roundel_memory>(options.memory),
          options.allow_unused,
          options.passes_per_step,
          static_cast<roundel_compression>(options.compression),
          options.powersgd_rank,
          options.sharded};
}

GradientOptions gradient_options_of(const roundel_gradient_options* external) {
  if (external == nullptr) return {};
  const auto given = read_struct(external, "options", default_gradient_options());
  GradientOptions options(reduction_of(given.reduction));
  options.memory = memory_of(given.memory);
  options.allow_unused = given.allow_unused;
  options.passes_per_step = given.passes_per_step;
  options.compression = compression_of(given.compression);
  options.powersgd_rank = given.powersgd_rank;
  options.sharded = given.sharded;
  return options;
}

std::vector<GradientSpec> specs_of(const roundel_gradient_spec* external, std::size_t count) {
  std::vector<GradientSpec> specs;
  for (const roundel_gradient_spec& spec : read_structs(external, count, "specs")) {
    specs.push_back({name_of(spec.name), list_of(spec.shape, spec.dimensions, "a gradient's shape"),
                     type_of(spec.type), spec.exact});
  }
  return specs;
}

std::vector<NamedTensor> state_of(const char* const* names, const roundel_tensor* tensors,
                                  std::size_t count) {
  if (count > 0) require_pointer(names, "names");
  std::vector<NamedTensor> state;
  for (Tensor& tensor : tensors_of(tensors, count)) {
    state.push_back({name_of(names[state.size()]), std::move(tensor)});
  }
  return state;
}

Metrics metrics_of(const roundel_metric* external, std::size_t count) {
  Metrics metrics;
  for (const roundel_metric& metric : read_structs(external, count, "mine")) {
    const std::string name = text_of(metric.name, "a metric's name");
    if (!metrics.emplace(name, Metric{metric.value, metric.weight}).second) {
      throw UsageError("two metrics are named \"" + escape_controls(name) + "\"");
    }
  }
  return metrics;
}

void write_metric(roundel_metric* external, const Metrics::value_type& entry) {
  write_struct(external, "metric",
               {0, entry.first.c_str(), entry.second.value, entry.second.weight});
}

}  // namespace
}  // namespace roundel::c_api

using namespace roundel;
using namespace roundel::c_api;

roundel_status roundel_gradient_options_init(roundel_gradient_options* options,
                                             size_t struct_size) {
  return guard(__func__, [&] {
    deref(options, "options").struct_size = struct_size;
    write_struct(options, "options", default_gradient_options());
  });
}

roundel_status roundel_gradients_create(roundel_context* context,
                                        const roundel_gradient_spec* specs, size_t count,
                                        const roundel_gradient_options* options,
                                        roundel_gradients** gradients) {
  return create(__func__, gradients, "gradients", [&] {
    return Gradients(context_of(context), specs_of(specs, count), gradient_options_of(options));
  });
}

roundel_status roundel_gradients_destroy(roundel_gradients* gradients) {
  return destroy(__func__, gradients);
}

roundel_status roundel_gradients_count(const roundel_gradients* gradients, size_t* count) {
  return guard(__func__, [&] { deref(count, "count") = gradients_of(gradients).specs().size(); });
}

roundel_status roundel_gradients_bucket_count(const roundel_gradients* gradients, size_t* count) {
  return guard(__func__, [&] { deref(count, "count") = gradients_of(gradients).bucket_count(); });
}

roundel_status roundel_gradients_index_of(const roundel_gradients* gradients,
                                          const char* gradient_name, size_t* index) {
  return guard(__func__, [&] {
    deref(index, "index") =
        gradients_of(gradients).index_of(text_of(gradient_name, "gradient_name"));
  });
}

roundel_status roundel_gradients_spec(const roundel_gradients* gradients, size_t index,
                                      roundel_gradient_spec* spec) {
  return guard(__func__, [&] {
    const DataType type = gradients_of(gradients).tensor(index).type();  // Checks the index.
    const GradientSpec& found = gradients_of(gradients).specs()[index];
    write_struct(spec, "spec",
                 {0, found.name.c_str(), static_cast<roundel_data_type>(type), found.shape.size(),
                  found.shape.data(), found.exact});
  });
}

roundel_status roundel_gradients_tensor(const roundel_gradients* gradients, size_t index,
                                        roundel_tensor* tensor) {
  return guard(__func__, [&] {
    const Tensor found = gradients_of(gradients).tensor(index);
    write_tensor(tensor, found, gradients_of(gradients).specs()[index].shape);
  });
}

roundel_status roundel_gradients_ready(roundel_gradients* gradients, size_t index, void* stream) {
  return guard(__func__, [&] { gradients_of(gradients).ready(index, stream); });
}

roundel_status roundel_gradients_wait(roundel_gradients* gradients, bool* step_ended) {
  return guard(__func__, [&] { store_if_wanted(step_ended, gradients_of(gradients).wait()); });
}

roundel_status roundel_gradients_wait_on_stream(roundel_gradients* gradients, void* stream,
                                                bool* step_ended) {
  return guard(__func__,
               [&] { store_if_wanted(step_ended, gradients_of(gradients).wait(stream)); });
}

roundel_status roundel_gradients_used(const roundel_gradients* gradients, size_t index,
                                      bool* used) {
  return guard(__func__, [&] { deref(used, "used") = gradients_of(gradients).used(index); });
}

roundel_status roundel_gradients_zero(roundel_gradients* gradients, void* stream) {
  return guard(__func__, [&] { gradients_of(gradients).zero(stream); });
}

roundel_status roundel_gradients_set_passes_per_step(roundel_gradients* gradients, int passes) {
  return guard(__func__, [&] { gradients_of(gradients).set_passes_per_step(passes); });
}

roundel_status roundel_gradients_set_weight(roundel_gradients* gradients, double weight) {
  return guard(__func__, [&] { gradients_of(gradients).set_weight(weight); });
}

roundel_status roundel_gradients_shard_count(const roundel_gradients* gradients, size_t* count) {
  return guard(__func__, [&] { deref(count, "count") = gradients_of(gradients).shards().size(); });
}

roundel_status roundel_gradients_shard(const roundel_gradients* gradients, size_t index,
                                       roundel_gradient_shard* shard) {
  return guard(__func__, [&] {
    const std::vector<GradientShard> shards = gradients_of(gradients).shards();
    if (index >= shards.size()) throw UsageError("there is no shard " + std::to_string(index));
    write_struct(shard, "shard",
                 {0, shards[index].gradient, shards[index].begin, shards[index].count});
  });
}

roundel_status roundel_gradients_gather(roundel_gradients* gradients, const roundel_tensor* tensors,
                                        size_t count) {
  return guard(__func__, [&] { gradients_of(gradients).gather(tensors_of(tensors, count)); });
}

roundel_status roundel_gradients_gather_on_stream(roundel_gradients* gradients,
                                                  const roundel_tensor* tensors, size_t count,
                                                  void* stream) {
  return guard(__func__,
               [&] { gradients_of(gradients).gather(tensors_of(tensors, count), stream); });
}

roundel_status roundel_gradients_compression_state(const roundel_gradients* gradients,
                                                   float** values, size_t* count) {
  return guard(__func__, [&] {
    const Tensor state = gradients_of(gradients).compression_state();
    deref(values, "values") = static_cast<float*>(state.data());
    deref(count, "count") = state.count();
  });
}

roundel_status roundel_local_sgd_create(roundel_context* context, const roundel_tensor* weights,
                                        size_t count, int period, int64_t steps_done,
                                        roundel_local_sgd** local) {
  return create(__func__, local, "local", [&] {
    return LocalSgd(context_of(context), tensors_of(weights, count), period, steps_done);
  });
}

roundel_status roundel_local_sgd_destroy(roundel_local_sgd* local) {
  return destroy(__func__, local);
}

roundel_status roundel_local_sgd_step(roundel_local_sgd* local, bool* averaged) {
  return guard(__func__, [&] { store_if_wanted(averaged, deref(local, "local").local.step()); });
}

roundel_status roundel_local_sgd_average(roundel_local_sgd* local) {
  return guard(__func__, [&] { deref(local, "local").local.average(); });
}

roundel_status roundel_broadcast_state(roundel_context* context, const char* const* names,
                                       const roundel_tensor* tensors, size_t count, int root) {
  return guard(__func__, [&] {
    Context& self = context_of(context);
    broadcast_state(self, state_of(names, tensors, count), root);
  });
}

roundel_status roundel_check_replicas(roundel_context* context, const char* const* names,
                                      const roundel_tensor* tensors, size_t count) {
  return guard(__func__, [&] {
    Context& self = context_of(context);
    check_replicas(self, state_of(names, tensors, count));
  });
}

roundel_status roundel_average_metrics(roundel_context* context, const roundel_metric* mine,
                                       size_t count, roundel_metrics** metrics) {
  return create(__func__, metrics, "metrics",
                [&] { return average_metrics(context_of(context), metrics_of(mine, count)); });
}

roundel_status roundel_metrics_count(const roundel_metrics* metrics, size_t* count) {
  return guard(__func__, [&] { deref(count, "count") = deref(metrics, "metrics").metrics.size(); });
}

roundel_status roundel_metrics_at(const roundel_metrics* metrics, size_t index,
                                  roundel_metric* metric) {
  return guard(__func__, [&] {
    const Metrics& all = deref(metrics, "metrics").metrics;
    if (index >= all.size()) {
      throw UsageError("there is no metric " + std::to_string(index) + " among " +
                       std::to_string(all.size()));
    }
    write_metric(metric, *std::next(all.begin(), static_cast<std::ptrdiff_t>(index)));
  });
}

roundel_status roundel_metrics_find(const roundel_metrics* metrics, const char* metric_name,
                                    roundel_metric* metric) {
  return guard(__func__, [&] {
    const Metrics& all = deref(metrics, "metrics").metrics;
    const std::string name = text_of(metric_name, "metric_name");
    const auto found = all.find(name);
    if (found == all.end())
      throw UsageError("no rank has a metric named \"" + roundel::escape_controls(name) + "\"");
    write_metric(metric, *found);
  });
}

roundel_status roundel_metrics_destroy(roundel_metrics* metrics) {
  return destroy(__func__, metrics);
}

roundel_status roundel_sampler_create(const roundel_sampler_spec* spec, roundel_sampler** sampler) {
  return create(__func__, sampler, "sampler", [&] {
    const roundel_sampler_spec given = read_struct(spec, "spec");
    return Sampler({given.samples, given.global_batch}, given.rank, given.ranks,
                   {given.seed, given.shuffle});
  });
}

roundel_status roundel_sampler_steps_per_epoch(const roundel_sampler* sampler, int64_t* steps) {
  return guard(__func__, [&] {
    deref(steps, "steps") = deref(sampler, "sampler").sampler.steps_per_epoch();
  });
}

roundel_status roundel_sampler_shard(roundel_sampler* sampler, int64_t step, roundel_shard* shard) {
  return guard(__func__, [&] {
    Shard& latest = deref(sampler, "sampler").latest;
    latest = sampler->sampler.shard(step);
    write_struct(
        shard, "shard",
        {0, latest.indices.data(), latest.indices.size(), latest.epoch, latest.global_size});
  });
}

roundel_status roundel_sampler_destroy(roundel_sampler* sampler) {
  return destroy(__func__, sampler);
}
