#include "train/replica_state.hpp"

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <utility>

namespace roundel::train {
namespace {

constexpr std::size_t max_bytes_of_rank_states = std::size_t{1} << 30;

Tensor rows_of(float* values, std::int64_t rows, std::size_t count) {
  return {values, {rows, static_cast<std::int64_t>(count)}};
}

}  // namespace

InitialValues read_values(const CheckpointFile& file, const Settings& settings) {
  InitialValues values{file.read(state_layout(settings))};
  const std::string name = make_strategy(settings.exchange)->rank_state_name();
  if (const auto shape = file.shape_of(name); shape && shape->size() == 2) {
    values.rank_states = file.read({{name, "F32", *shape}});
    values.rank_state_count = shape->front();
  }
  return values;
}

TensorLayout ReplicaState::layout() const {
  TensorLayout layout = state_layout(settings_);
  if (rank_state_count() > 0) {
    layout.push_back({strategy_.rank_state_name(),
                      "F32",
                      {rank_state_count(), static_cast<std::int64_t>(rank_state_size())}});
  }
  return layout;
}

Spans ReplicaState::split_like(const Spans& like, float*& next) const {
  const ModelState& state = strategy_.state();
  Spans parts;
  for (const auto& tensor : like) {
    state.store->to_stored_layout(parts.size() % state.parameters().size(), {next, tensor.size()});
    parts.emplace_back(std::exchange(next, next + tensor.size()), tensor.size());
  }
  return parts;
}

void ReplicaState::upload(const Spans& targets, const Spans& on_host) const {
  for (std::size_t index = 0; index < targets.size(); ++index) {
    exchange_.backend().memory().upload(targets[index], on_host[index].address());
  }
}

void ReplicaState::load(InitialValues values, bool with_moments) {
  const ModelState& state = strategy_.state();
  const std::size_t moment_count = with_moments ? state.moments.size() : 0;
  values.job_state.resize(element_count(state.parameters()) * (1 + moment_count));
  // Without the barriers, rank 0 would time the others' lateness, or only its own sending.
  context_.barrier("initial weights begin");
  const auto start = std::chrono::steady_clock::now();
  context_.broadcast(values.job_state, 0, "initial weights");
  context_.barrier("initial weights end");
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  if (context_.size() > 1) {
    seconds_per_value_ = taken.count() / static_cast<double>(values.job_state.size());
  }
  float* next = values.job_state.data();
  upload(state.parameters(), split_like(state.parameters(), next));
  if (!with_moments) return;
  for (const Spans& shards : state.moments) {
    upload(shards, exchange_.shards_of(split_like(state.parameters(), next)));
  }
  if (rank_state_count() > 0) load_rank_state(values);
}

void ReplicaState::load_rank_state(InitialValues& values) {
  const std::size_t size = rank_state_size();
  // States of another size come from another --powersgd-rank, of which the run has warned.
  std::int64_t saved = values.rank_state_count;
  if (values.rank_states.size() != saved * size) saved = 0;
  context_.broadcast(Tensor(&saved, {1}), 0, "own parts");
  std::vector<float> mine(size);
  if (saved == context_.size()) {  // Rank 0 scatters a row to each rank.
    const std::int64_t each = context_.rank() == 0 ? 1 : 0;
    context_.alltoall(rows_of(values.rank_states.data(), each * saved, size),
                      std::vector(saved, each), "own state", rows_of(mine.data(), 1, size));
  } else if (saved > 0 && strategy_.rank_states_add_up()) {  // Each takes a share of the sum.
    for (std::size_t index = 0; index < values.rank_states.size(); ++index) {
      mine[index % size] += values.rank_states[index] / static_cast<float>(context_.size());
    }
    context_.broadcast(mine, 0, "own state");
  } else {
    return;
  }
  const Spans tensors = strategy_.rank_state();
  float* next = mine.data();
  upload(tensors, split_like(tensors, next));
}

void ReplicaState::copy(std::span<float> target) {
  if (!target.empty() && target.size() != count_values(layout())) {
    throw std::length_error("the state does not fit its snapshot");
  }
  const std::size_t job_state = target.empty() ? 0 : count_values(state_layout(settings_));
  strategy_.gather_state(target.first(job_state));
  if (rank_state_count() > 0) copy_rank_states(target.subspan(job_state));
}

void ReplicaState::copy_rank_states(std::span<float> target) {
  std::vector<float> mine(rank_state_size());
  strategy_.state().download(strategy_.rank_state(), mine);
  if (rank_state_count() < context_.size()) {
    context_.allreduce(mine, Reduction::sum, "own state");
    std::copy_n(mine.begin(), target.size(), target.begin());
    return;
  }
  std::vector<std::int64_t> splits(context_.size());
  splits[0] = 1;  // Every rank sends its one row to rank 0.
  std::optional<Tensor> output;
  if (context_.rank() == 0) output = rows_of(target.data(), context_.size(), mine.size());
  context_.alltoall(rows_of(mine.data(), 1, mine.size()), splits, "own state", output);
}

std::int64_t ReplicaState::rank_state_count() const {
  const std::size_t bytes = rank_state_size() * sizeof(float);
  if (bytes == 0) return 0;
  if (bytes * context_.size() <= max_bytes_of_rank_states) return context_.size();
  return strategy_.rank_states_add_up() ? 1 : 0;
}

// Rank 0 receives every rank's state, or an allreduce sums them, which sends each value twice.
double ReplicaState::expected_copy_seconds() const {
  const std::int64_t copies = rank_state_count() == 1 ? 2 : rank_state_count();
  const std::size_t values =
      rank_state_size() * copies + count_values(state_layout(settings_)) * strategy_.gather_cost();
  return seconds_per_value_ * static_cast<double>(values);
}

double ReplicaState::expected_averaging_seconds() const {
  if (!strategy_.weights_differ()) return 0;
  return seconds_per_value_ * 2 *
         static_cast<double>(element_count(strategy_.state().parameters()));
}

}  // namespace roundel::train
