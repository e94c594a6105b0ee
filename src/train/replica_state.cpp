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

InitialValues read_values(CheckpointFile file, const Settings& settings,
                          const WeightReader& unsaved) {
  InitialValues values;
  const std::string name = make_strategy(settings.exchange)->rank_state_name();
  if (const auto shape = file.shape_of(name); shape && shape->size() == 2) {
    values.rank_states = file.read({{name, "F32", *shape}});
    values.rank_state_count = shape->front();
  }
  if (!unsaved && !settings.recipe.streams_checkpoints) {
    values.job_state = file.read(state_layout(settings));
    return values;
  }
  file.require(state_layout(settings));
  values.read = [saved = std::make_shared<CheckpointFile>(std::move(file)), graph = settings.graph,
                 unsaved](StateTensor tensor, std::size_t first, std::span<float> target) {
    if (!graph.parameters()[tensor.parameter].is_saved)
      return unsaved(tensor.parameter, first, target);
    saved->read(tensor.name_in(graph), first, target);
  };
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

std::size_t ReplicaState::piece_size(std::size_t parameter) const {
  constexpr std::size_t max_piece = std::size_t{1} << 21;
  const nn::ParameterStore& store = *strategy_.state().store;
  const std::size_t count = store.tensors()[parameter].size();
  return store.is_stored_transposed(parameter) ? count : std::min(count, max_piece);
}

void ReplicaState::load_piece(StateTensor tensor, std::size_t first, std::span<float> piece) const {
  const ModelState& state = strategy_.state();
  state.store->to_stored_layout(tensor.parameter, piece);
  nn::DeviceMemory& memory = exchange_.backend().memory();
  if (tensor.set == 0)
    return memory.upload(state.parameters()[tensor.parameter].slice(first, piece.size()),
                         piece.data());
  for (std::size_t index = 0; index < exchange_.shards().size(); ++index) {
    const GradientShard& shard = exchange_.shards()[index];
    const std::size_t begin = std::max(first, shard.begin);
    const std::size_t end = std::min(first + piece.size(), shard.begin + shard.count);
    if (shard.gradient != tensor.parameter || begin >= end) continue;
    memory.upload(state.set(tensor.set)[index].slice(begin - shard.begin, end - begin),
                  &piece[begin - first]);
  }
}

// The state goes out a piece at a time, so that no rank holds it twice.
void ReplicaState::load(InitialValues values, bool with_moments) {
  using Clock = std::chrono::steady_clock;
  const Spans& parameters = strategy_.state().parameters();
  std::vector<StateTensor> tensors;
  for (std::size_t index = 0; index < parameters.size(); ++index) tensors.push_back({0, index});
  std::ranges::copy_if(tensors_, std::back_inserter(tensors),
                       [&](StateTensor tensor) { return with_moments && tensor.set > 0; });

  // Without the barriers, rank 0 would time the others' lateness, or only its own sending.
  context_.barrier("initial weights begin");
  Clock::time_point start = Clock::now();
  std::size_t sent = 0;
  std::vector<float> piece;
  for (const StateTensor tensor : tensors) {
    const std::size_t count = parameters[tensor.parameter].size();
    for (std::size_t first = 0; first < count; first += piece.size(), sent += piece.size()) {
      piece.resize(std::min(piece_size(tensor.parameter), count - first));
      const Clock::time_point before_reading = Clock::now();
      if (context_.rank() == 0 && values.read) {
        values.read(tensor, first, piece);
      } else if (context_.rank() == 0) {
        if (sent + piece.size() > values.job_state.size())
          throw std::length_error("too few weights");
        std::copy_n(&values.job_state[sent], piece.size(), piece.begin());
      }
      start += Clock::now() - before_reading;
      context_.broadcast(piece, 0, "initial weights");
      load_piece(tensor, first, piece);
    }
  }
  context_.barrier("initial weights end");
  const std::chrono::duration<double> taken = Clock::now() - start;
  if (context_.size() > 1) seconds_per_value_ = taken.count() / static_cast<double>(sent);
  if (with_moments && rank_state_count() > 0) load_rank_state(values);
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
  const ModelState& state = strategy_.state();
  const float* next = mine.data();
  std::size_t index = 0;
  for (const nn::DeviceSpan<float>& tensor : strategy_.rank_state()) {
    const std::size_t parameter = index++ % state.parameters().size();
    if (!tensor.empty())
      state.store->upload(parameter, tensor, std::exchange(next, next + tensor.size()));
  }
}

std::size_t ReplicaState::snapshot_size() const {
  if (context_.rank() != 0) return 0;
  const bool streams = settings_.recipe.streams_checkpoints;
  return count_values(layout()) - (streams ? count_values(state_layout(settings_)) : 0);
}

void ReplicaState::reserve_snapshot() { snapshot_.resize(snapshot_size()); }

// Training waits for this copy, so the layout is converted later, by the thread that writes.
void ReplicaState::take_snapshot() {
  reserve_snapshot();
  std::span<float> rest = snapshot_;
  Spans gathered;
  for (std::size_t index = 0; index < tensors_.size() && !settings_.recipe.streams_checkpoints;
       ++index) {
    const StateTensor tensor = tensors_[index];
    if (index == 0 || tensor.set != tensors_[index - 1].set)
      gathered = strategy_.gather(tensor.set);
    if (context_.rank() != 0) continue;
    exchange_.backend().memory().download(rest.data(), gathered[tensor.parameter]);
    rest = rest.subspan(gathered[tensor.parameter].size());
  }
  if (rank_state_count() > 0) copy_rank_states(rest);
}

TensorValues ReplicaState::snapshot_values() const {
  return [this, stored = values_in(layout(), snapshot_)](std::size_t index, const FloatSink& sink) {
    const nn::ParameterStore& store = *strategy_.state().store;
    if (index >= tensors_.size() || !store.is_stored_transposed(tensors_[index].parameter))
      return stored(index, sink);
    stored(index, [&](std::span<const float> whole) {
      std::vector<float> converted(whole.begin(), whole.end());
      store.to_pytorch_layout(tensors_[index].parameter, converted);
      sink(converted);
    });
  };
}

void ReplicaState::give_pieces(std::size_t parameter, nn::DeviceSpan<float> values,
                               const FloatSink& sink) const {
  const nn::ParameterStore& store = *strategy_.state().store;
  if (context_.gpu() < 0 && !store.is_stored_transposed(parameter))
    return sink({values.address(), values.size()});
  std::vector<float> piece;
  for (std::size_t first = 0; first < values.size(); first += piece.size()) {
    piece.resize(std::min(piece_size(parameter), values.size() - first));
    store.download(parameter, piece.data(), values.slice(first, piece.size()));
    sink(piece);
  }
}

// Rank 0 may read the state several times, as when it retries a write. So it names each set that it
// needs, and the others gather what they are told until it is done.
void ReplicaState::stream(const std::function<void(const TensorValues&)>& use) {
  constexpr int done = -1;
  const auto announce = [this](int set) {
    context_.broadcast(Tensor(&set, {1}), 0, "checkpoint is being written");
    return set;
  };
  if (context_.rank() != 0) {
    for (int set = 0; (set = announce(done)) != done;) strategy_.gather(set);
    return;
  }
  int gathered_set = done;
  Spans gathered;
  use([&](std::size_t index, const FloatSink& sink) {
    if (index >= tensors_.size()) return sink(snapshot_);
    const StateTensor tensor = tensors_[index];
    if (std::exchange(gathered_set, tensor.set) != tensor.set)
      gathered = strategy_.gather(announce(tensor.set));
    give_pieces(tensor.parameter, gathered[tensor.parameter], sink);
  });
  announce(done);
}

void ReplicaState::lend(const std::function<void(const TensorValues&)>& use) {
  if (settings_.recipe.streams_checkpoints) return stream(use);
  if (context_.rank() == 0) use(snapshot_values());
}

TensorValues ReplicaState::weights() {
  return [this, gathered = strategy_.gather(0)](std::size_t index, const FloatSink& sink) {
    give_pieces(tensors_[index].parameter, gathered[tensors_[index].parameter], sink);
  };
}

void ReplicaState::copy_rank_states(std::span<float> target) {
  std::vector<float> mine(rank_state_size());
  const ModelState& state = strategy_.state();
  float* next = mine.data();
  std::size_t index = 0;
  for (const nn::DeviceSpan<float>& tensor : strategy_.rank_state()) {
    state.store->download(index++ % state.parameters().size(),
                          std::exchange(next, next + tensor.size()), tensor);
  }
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
