#include "train/parallel/replica_state.hpp"

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <utility>

namespace roundel::train {
namespace {

constexpr std::size_t most_own_bytes = std::size_t{1} << 30;

std::size_t count_of(const Spans& tensors) {
  std::size_t count = 0;
  for (const auto& tensor : tensors) count += tensor.size();
  return count;
}

/// Empty if the ranks have no state of their own.
std::string name_of_own_parts(const ExchangeMethod& method) {
  if (method.compression == Compression::powersgd) return "ranks/powersgd";
  return method.local_steps > 0 ? "ranks/local_sgd" : "";
}

Tensor rows_of(float* values, std::int64_t rows, std::size_t count) {
  return {values, {rows, static_cast<std::int64_t>(count)}};
}

}  // namespace

InitialValues read_values(const CheckpointFile& file, const Settings& settings) {
  InitialValues values{file.read(state_layout(settings))};
  const std::string name = name_of_own_parts(settings.exchange);
  if (const auto shape = file.shape_of(name); shape && shape->size() == 2) {
    values.own = file.read({{name, "F32", *shape}});
    values.own_parts = shape->front();
  }
  return values;
}

ReplicaState::ReplicaState(Context& context, nn::Kernels& kernels, const Settings& settings,
                           Exchange& exchange, Spans parameters, const nn::Optimizer& optimizer)
    : context_(context),
      kernels_(kernels),
      settings_(settings),
      exchange_(exchange),
      parameters_(std::move(parameters)),
      optimizer_(optimizer) {}

TensorLayout ReplicaState::layout() const {
  TensorLayout layout = state_layout(settings_);
  if (own_parts() > 0) {
    layout.push_back({name_of_own_parts(settings_.exchange),
                      "F32",
                      {own_parts(), static_cast<std::int64_t>(count_of(own_tensors()))}});
  }
  return layout;
}

void ReplicaState::load(InitialValues values, bool with_moments) {
  const std::vector<Spans> kinds = with_moments ? moments() : std::vector<Spans>();
  values.common.resize(count_of(parameters_) * (1 + kinds.size()));
  // Without the barriers rank 0 would time the others' lateness, or only its own sending.
  context_.barrier("initial weights begin");
  const auto start = std::chrono::steady_clock::now();
  context_.broadcast(values.common, 0, "initial weights");
  context_.barrier("initial weights end");
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  if (context_.size() > 1)
    seconds_per_value_ = taken.count() / static_cast<double>(values.common.size());
  float* next = values.common.data();
  const auto next_whole = [&] {
    Spans whole;
    for (const auto& parameter : parameters_) {
      whole.emplace_back(std::exchange(next, next + parameter.size()), parameter.size());
    }
    return whole;
  };
  const auto upload_each = [&](const Spans& targets, const Spans& on_host) {
    for (std::size_t index = 0; index < targets.size(); ++index) {
      kernels_.upload(targets[index], on_host[index].address());
    }
  };
  upload_each(parameters_, next_whole());
  for (const Spans& shards : kinds) upload_each(shards, exchange_.shards_of(next_whole()));
  if (with_moments && own_parts() > 0) load_own(values);
}

void ReplicaState::load_own(InitialValues& values) {
  const std::size_t count = count_of(own_tensors());
  // Parts of another size are those of another --powersgd-rank, of which the run has warned.
  std::int64_t parts = values.own.size() == values.own_parts * count ? values.own_parts : 0;
  context_.broadcast(Tensor(&parts, {1}), 0, "own parts");
  std::vector<float> mine(count);
  if (parts == context_.size()) {
    const std::int64_t each = context_.rank() == 0 ? 1 : 0;
    context_.alltoall(rows_of(values.own.data(), each * parts, count), std::vector(parts, each),
                      "own state", rows_of(mine.data(), 1, count));
  } else if (parts > 0 && settings_.exchange.local_steps == 0) {
    // Only the sum of PowerSGD's errors matters, and not the scale of its factors.
    for (std::size_t index = 0; index < values.own.size(); ++index) {
      mine[index % count] += values.own[index] / static_cast<float>(context_.size());
    }
    context_.broadcast(mine, 0, "own state");
  } else {
    return;
  }
  upload(own_tensors(), mine);
}

void ReplicaState::copy(std::span<float> target) {
  const std::size_t common = count_values(state_layout(settings_));
  if (!target.empty() && target.size() != count_values(layout())) {
    throw std::length_error("the state does not fit its snapshot");
  }
  copy_common(target.empty() ? target : target.first(common));
  if (own_parts() > 0) copy_own(target.empty() ? target : target.subspan(common));
}

// An allreduce sends each value about twice, and rank 0 receives every other rank's own part.
double ReplicaState::expected_copy_seconds() const {
  const std::size_t common = count_values(state_layout(settings_));
  std::size_t values = count_of(own_tensors()) * (own_parts() == 1 ? 2 : own_parts());
  if (settings_.exchange.local_steps > 0) values += 2 * common;
  if (settings_.exchange.sharded) values += common;
  return seconds_per_value_ * static_cast<double>(values);
}

double ReplicaState::expected_averaging_seconds() const {
  if (settings_.exchange.local_steps == 0) return 0;
  return seconds_per_value_ * 2 * static_cast<double>(count_of(parameters_));
}

void ReplicaState::copy_common(std::span<float> target) {
  if (settings_.exchange.local_steps > 0) {
    std::vector<float> mean(count_of(common_tensors()));
    download(common_tensors(), mean);
    context_.allreduce(mean, Reduction::average, "common state");
    std::copy_n(mean.begin(), target.size(), target.begin());
  } else if (settings_.exchange.sharded) {
    // The gradients have been used, so the moments can meet there.
    const Spans whole(exchange_.gradients().begin(), exchange_.gradients().end() - 1);
    const Spans mine = exchange_.shards_of(whole);
    target = download(parameters_, target);
    for (const Spans& shards : moments()) {
      for (std::size_t index = 0; index < mine.size(); ++index) {
        kernels_.zero(mine[index]);
        kernels_.add(mine[index], shards[index]);
      }
      exchange_.gather(whole);
      target = download(whole, target);
    }
  } else {
    download(common_tensors(), target);
  }
}

void ReplicaState::copy_own(std::span<float> target) {
  std::vector<float> mine(count_of(own_tensors()));
  download(own_tensors(), mine);
  if (own_parts() < context_.size()) {
    context_.allreduce(mine, Reduction::sum, "own state");
    std::copy_n(mine.begin(), target.size(), target.begin());
    return;
  }
  std::vector<std::int64_t> splits(context_.size());
  splits[0] = 1;
  std::optional<Tensor> output;
  if (context_.rank() == 0) output = rows_of(target.data(), context_.size(), mine.size());
  context_.alltoall(rows_of(mine.data(), 1, mine.size()), splits, "own state", output);
}

std::vector<Spans> ReplicaState::moments() const {
  std::vector<Spans> kinds(nn::is_adam(settings_.optimizer.kind) ? 2 : 1);
  for (const nn::UpdateOperands& operands : optimizer_.tensors()) {
    kinds[0].push_back(operands.first_moment);
    if (kinds.size() > 1) kinds[1].push_back(operands.second_moment);
  }
  return kinds;
}

Spans ReplicaState::common_tensors() const {
  Spans tensors = parameters_;
  for (const Spans& kind : moments()) tensors.insert(tensors.end(), kind.begin(), kind.end());
  return tensors;
}

Spans ReplicaState::own_tensors() const {
  if (settings_.exchange.local_steps > 0) return common_tensors();
  return {exchange_.compression_state()};
}

std::int64_t ReplicaState::own_parts() const {
  const std::size_t bytes = count_of(own_tensors()) * sizeof(float);
  if (bytes == 0) return 0;
  if (bytes * context_.size() <= most_own_bytes) return context_.size();
  return settings_.exchange.local_steps > 0 ? 0 : 1;
}

std::span<float> ReplicaState::download(const Spans& tensors, std::span<float> target) const {
  if (target.empty()) return target;
  for (const auto& tensor : tensors) {
    kernels_.download(target.data(), tensor);
    target = target.subspan(tensor.size());
  }
  return target;
}

void ReplicaState::upload(const Spans& tensors, std::span<const float> source) const {
  for (const auto& tensor : tensors) {
    kernels_.upload(tensor, source.data());
    source = source.subspan(tensor.size());
  }
}

}  // namespace roundel::train
