#include "train/replica_state.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <stdexcept>
#include <utility>

#include "train/checkpoint_parts.hpp"
#include "train/launch/job_end.hpp"

namespace roundel::train {
namespace {

Tensor rows_of(float* values, std::int64_t rows, std::size_t count) {
  return {values, {rows, static_cast<std::int64_t>(count)}};
}

}  // namespace

InitialValues read_values(std::shared_ptr<const CheckpointFile> file, const Settings& settings,
                          const WeightReader& unsaved) {
  InitialValues values;
  const std::string name = make_strategy(settings.exchange)->rank_state_name();
  if (const auto shape = file->shape_of(name); shape && shape->size() == 2) {
    values.rank_states = file->read({{name, "F32", *shape}});
    values.rank_state_count = shape->front();
  }
  if (!unsaved && !settings.streams_checkpoints()) {
    values.job_state = file->read(state_layout(settings));
    return values;
  }
  file->require(state_layout(settings));
  values.read = [saved = std::move(file), graph = settings.graph, unsaved](
                    StateTensor tensor, std::size_t first, std::span<float> target) {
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

bool ReplicaState::is_whole(StateTensor tensor) const {
  const ShardedBlocks* blocks = exchange_.blocks();
  return tensor.set == 0 &&
         (blocks == nullptr || !blocks->shards_weights() || !blocks->block_of(tensor.parameter));
}

void ReplicaState::read_own(const CheckpointFile& checkpoint, StateTensor tensor) const {
  const FileDeadline deadline("at start-up for " + checkpoint.path() + " to be read");
  const std::size_t count = settings_.graph.parameters()[tensor.parameter].count();
  GradientShard own{tensor.parameter, 0, count};
  if (exchange_.blocks()->block_of(tensor.parameter)) {
    const auto found =
        std::ranges::find(exchange_.shards(), tensor.parameter, &GradientShard::gradient);
    if (found == exchange_.shards().end()) return;
    if (!strategy_.state().store->is_stored_transposed(tensor.parameter)) own = *found;
  }
  std::vector<float> piece;
  for (std::size_t done = 0; done < own.count; done += piece.size()) {
    piece.resize(std::min(piece_size(tensor.parameter), own.count - done));
    checkpoint.read(tensor.name_in(settings_.graph), own.begin + done, piece);
    load_piece(tensor, own.begin + done, piece);
  }
}

void ReplicaState::load_piece(StateTensor tensor, std::size_t first, std::span<float> piece) const {
  const ModelState& state = strategy_.state();
  state.store->to_stored_layout(tensor.parameter, piece);
  nn::DeviceMemory& memory = exchange_.backend().memory();
  if (is_whole(tensor))
    return memory.upload(state.parameters()[tensor.parameter].slice(first, piece.size()),
                         piece.data());
  for (std::size_t index = 0; index < exchange_.shards().size(); ++index) {
    const GradientShard& shard = exchange_.shards()[index];
    const std::size_t begin = std::max(first, shard.begin);
    const std::size_t end = std::min(first + piece.size(), shard.begin + shard.count);
    if (shard.gradient != tensor.parameter || begin >= end) continue;
    memory.upload(state.shards_of(tensor.set)[index].slice(begin - shard.begin, end - begin),
                  &piece[begin - first]);
  }
}

// The state goes out a piece at a time, so that no rank holds it twice.
void ReplicaState::load(InitialValues values, bool with_moments) {
  using Clock = std::chrono::steady_clock;
  const Spans& parameters = strategy_.state().parameters();
  std::vector<StateTensor> tensors;
  tensors.reserve(parameters.size() + tensors_.size());
  for (std::size_t index = 0; index < parameters.size(); ++index) tensors.push_back({0, index});
  std::ranges::copy_if(tensors_, std::back_inserter(tensors),
                       [&](StateTensor tensor) { return with_moments && tensor.set > 0; });

  if (values.checkpoint) {
    const auto is_saved = [&](StateTensor tensor) {
      return settings_.graph.parameters()[tensor.parameter].is_saved;
    };
    for (const StateTensor tensor : tensors) {
      if (is_saved(tensor)) read_own(*values.checkpoint, tensor);
    }
    std::erase_if(tensors, is_saved);
    exchange_.blocks()->allgather_resident_weights();
  }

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
        const FileDeadline deadline("at start-up for the weights of " + settings_.model);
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
  if (context_.size() > 1 && sent > 0)
    seconds_per_value_ = taken.count() / static_cast<double>(sent);
  if (with_moments && rank_state_size() > 0) load_rank_state(values);
}

void ReplicaState::load_rank_state(InitialValues& values) {
  const std::size_t size = rank_state_size();
  // States of another size come from another --powersgd-rank, of which the run has warned.
  std::int64_t saved = values.rank_state_count;
  if (values.rank_states.size() != saved * size) saved = 0;
  context_.broadcast(Tensor(&saved, {1}), 0, "own parts");
  std::vector<float> mine(size);
  if (saved == context_.size()) {
    std::optional<ConstTensor> rows;
    if (context_.rank() == 0) rows = rows_of(values.rank_states.data(), saved, size);
    context_.scatter(rows, rows_of(mine.data(), 1, size), 0, "own state");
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
  const bool streams = settings_.streams_checkpoints();
  return count_values(layout()) - (streams ? count_values(state_layout(settings_)) : 0);
}

void ReplicaState::reserve_snapshot() { snapshot_.resize(snapshot_size()); }

// Training waits for this copy, so the layout is converted later, by the thread that writes.
void ReplicaState::take_snapshot() {
  reserve_snapshot();
  std::span<float> rest = snapshot_;
  Spans gathered;
  for (std::size_t index = 0; index < tensors_.size() && !settings_.streams_checkpoints();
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
  if (!store.is_stored_transposed(parameter))
    return exchange_.backend().memory().read_in_pieces(values, sink);
  std::vector<float> whole(values.size());
  store.download(parameter, whole.data(), values);
  sink(whole);
}

ReplicaState::Request ReplicaState::announce(Request request) {
  std::array numbers{request.kind, request.index};
  context_.broadcast(numbers, 0, "checkpoint is being written");
  return {numbers[0], numbers[1]};
}

// Between steps the arena is free, so a block is gathered where the forward pass would have it.
Spans ReplicaState::gather(Request request) {
  if (request.kind == Request::gather_set) return strategy_.gather(request.index);
  ShardedBlocks& blocks = *exchange_.blocks();
  const Spans& parameters = strategy_.state().parameters();
  const nn::ParameterBlock& block = blocks.blocks()[request.index];
  blocks.set_mode({});
  blocks.start_allgather(request.index,
                         parameters[block.members[0].parameter].slice(0, block.size));
  blocks.finish_allgather(request.index);
  return parameters;
}

// Rank 0 may read the state several times, as when it retries a write. So it names what it needs
// next, and the others do as they are told until it is done.
void ReplicaState::stream(const std::function<void(const TensorValues&)>& use) {
  if (context_.rank() != 0) {
    for (Request request; (request = announce({})).kind != Request::done;) {
      if (request.kind == Request::write_part) {
        write_parts("", settings_, exchange_, strategy_.state());
      } else {
        gather(request);
      }
    }
    return;
  }
  Request last;
  Spans gathered;
  use([&](std::size_t index, const FloatSink& sink) {
    if (index >= tensors_.size()) return sink(snapshot_);
    const StateTensor tensor = tensors_[index];
    Request request{Request::gather_set, tensor.set};
    if (tensor.set == 0 && !is_whole(tensor)) {
      request = {Request::gather_block,
                 static_cast<int>(exchange_.blocks()->block_of(tensor.parameter).value_or(0))};
    }
    if (std::exchange(last, request) != request) gathered = gather(announce(request));
    give_pieces(tensor.parameter, gathered[tensor.parameter], sink);
  });
  announce({});
}

PartsWriter ReplicaState::parts_writer() {
  if (exchange_.blocks() == nullptr) return {};
  return [this](const std::string& folder) {
    announce({Request::write_part});
    return write_parts(folder, settings_, exchange_, strategy_.state());
  };
}

void ReplicaState::lend(const std::function<void(const TensorValues&)>& use) {
  if (settings_.streams_checkpoints()) return stream(use);
  if (context_.rank() == 0) use(snapshot_values());
}

void ReplicaState::lend_weights(const std::function<void(const TensorValues&)>& use) {
  if (exchange_.blocks() != nullptr) return stream(use);
  const Spans gathered = strategy_.gather(0);
  if (context_.rank() != 0) return;
  use([&](std::size_t index, const FloatSink& sink) {
    give_pieces(tensors_[index].parameter, gathered[tensors_[index].parameter], sink);
  });
}

bool ReplicaState::weights_are_finite() {
  int finite = 1;
  for (const nn::DeviceSpan<float> shard : strategy_.state().weight_shards) {
    exchange_.backend().memory().read_in_pieces(shard, [&](std::span<const float> piece) {
      finite &= static_cast<int>(all_finite(piece));
    });
  }
  context_.allreduce(Tensor(&finite, {1}), Reduction::min, "weights are finite");
  return finite != 0;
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
  std::optional<Tensor> output;
  if (context_.rank() == 0) output = rows_of(target.data(), context_.size(), mine.size());
  context_.gather(rows_of(mine.data(), 1, mine.size()), 0, "own state", output);
}

std::int64_t ReplicaState::rank_state_count() const {
  if (rank_state_size() == 0) return 0;
  if (settings_.flags.save_rank_states) return context_.size();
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
