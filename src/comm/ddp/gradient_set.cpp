#include "comm/ddp/gradient_set.hpp"

#include <fmt/core.h>

#include <cmath>
#include <set>
#include <utility>

#include "base/text.hpp"
#include "comm/engine/submission.hpp"

namespace roundel {
namespace {

using detail::Engine;

GradientOptions fitted(GradientOptions options, const std::vector<GradientSpec>& specs) {
  if (specs.empty()) options.memory = Memory::host;
  return options;
}

void check_passes(int passes) {
  if (passes < 1) throw UsageError(fmt::format("a step needs at least 1 pass, not {}", passes));
}

}  // namespace

Gradients::State::State(std::shared_ptr<Engine> engine, std::vector<GradientSpec> specs,
                        const GradientOptions& options)
    : engine_(std::move(engine)),
      specs_(std::move(specs)),
      options_(fitted(options, specs_)),
      layout_(engine_->job(), specs_, options_),
      used_(specs_.size(), 1) {
  check_passes(options.passes_per_step);
  for (const GradientSpec& spec : specs_) {
    if (spec.name.empty()) throw UsageError("every gradient needs a name");
    if (!index_.emplace(spec.name, index_.size()).second) {
      throw UsageError(
          fmt::format("gradient \"{}\" is declared twice", escape_controls(spec.name)));
    }
  }
  declare();
  make_buckets();
  if (engine_->job().options().autotune) tuner_.emplace(engine_, layout_, options_);
}

std::size_t Gradients::State::bucket_count() const {
  const Lock lock(mutex_);
  return buckets_.size();
}

std::vector<BucketInfo> Gradients::State::buckets() const {
  const Lock lock(mutex_);
  std::vector<BucketInfo> described;
  described.reserve(buckets_.size());
  for (const protocol::Bucket& bucket : layout_.buckets()) {
    described.push_back({layout_.payload_bytes(bucket), bucket.tensors});
  }
  return described;
}

std::size_t Gradients::State::index_of(std::string_view name) const {
  const auto found = index_.find(name);
  if (found == index_.end())
    throw UsageError(fmt::format("no gradient is named \"{}\"", escape_controls(name)));
  return found->second;
}

Tensor Gradients::State::tensor(std::size_t index) const {
  check_index(index);
  return in_my_memory(Tensor(layout_.address_of(index), specs_[index].type, specs_[index].shape));
}

void Gradients::State::ready(std::size_t index, Stream stream) {
  check_index(index);
  const Lock lock(mutex_);
  if (ready_in_pass_[index]) {
    throw UsageError(fmt::format(
        "gradient \"{}\" was marked ready twice in one pass. Call wait() after each backward pass.",
        escape_controls(specs_[index].name)));
  }
  note_write(index, mark(stream));
  if (in_last_pass()) {
    // After the last gradient only wait() is left to do. On one node with no core to spare, the
    // background thread could overlap nothing, and it is quicker for that call to do the exchange.
    const Topology& topology = engine_->job().topology();
    const bool leave_to_wait = completes_all_buckets(index) && options_.memory == Memory::host &&
                               topology.nodes.size() == 1 && topology.core_share < 2;
    release(index, leave_to_wait ? Engine::Start::at_wait : Engine::Start::now);
  }
  ready_in_pass_[index] = true;
  written_in_step_[index] = 1;
  --unready_;
}

bool Gradients::State::wait(std::optional<Stream> stream) {
  const Lock lock(mutex_);
  if (!options_.allow_unused) check_all_ready();
  if (!in_last_pass()) {
    ++passes_done_;
    begin_pass();
    return false;
  }
  release_unmarked(stream.value_or(nullptr));
  const std::vector<detail::OperationPointer> operations = operations_of_step();
  for (const detail::OperationPointer& operation : operations) engine_->wait(*operation);
  begin_step();
  // A step is timed by the host, which must therefore not run ahead of the GPU.
  const bool tuning = tuner_ && !tuner_->finished();
  follow(operations, tuning ? std::nullopt : stream);
  if (tuning) tune();
  return true;
}

void Gradients::State::follow(const std::vector<detail::OperationPointer>& operations,
                              std::optional<Stream> stream) {
  for (const detail::OperationPointer& operation : operations) {
    if (operation->error) std::rethrow_exception(operation->error);
    if (!operation->finished) continue;
    device().select();
    stream ? operation->finished->hold(*stream) : engine_->await(*operation->finished);
  }
}

void Gradients::State::tune() {
  if (const std::optional<protocol::Tuning> next = tuner_->end_step()) {
    layout_.retune(*next);
    make_buckets();
  }
}

std::vector<GradientShard> Gradients::State::shards() const {
  const Lock lock(mutex_);
  return layout_.shards();
}

void Gradients::State::gather(const std::vector<Tensor>& tensors, std::optional<Stream> stream) {
  const Lock lock(mutex_);
  check_between_steps("gather()");
  const std::vector<detail::OperationPointer> operations = layout_.make_gathers(tensors);
  std::set<Stream> streams;
  for (const Tensor& tensor : tensors) streams.insert(stream.value_or(tensor.stream()));
  std::vector<EventPointer> written;
  for (Stream writer : streams) {
    if (options_.memory == Memory::device) written.push_back(mark(writer));
  }
  for (const detail::OperationPointer& operation : operations) {
    operation->inputs_ready = written;
    engine_->submit(operation, Engine::Start::at_wait);
  }
  for (const detail::OperationPointer& operation : operations) engine_->wait(*operation);
  follow(operations, stream);
}

Tensor Gradients::State::compression_state() const {
  const std::span<float> state = layout_.compression_state();
  return in_my_memory(Tensor(state.data(), {static_cast<std::int64_t>(state.size())}));
}

bool Gradients::State::used(std::size_t index) const {
  check_index(index);
  const Lock lock(mutex_);
  return used_[index] != 0;
}

void Gradients::State::zero(Stream stream) {
  const Lock lock(mutex_);
  check_between_steps("zero()");
  device().select();
  device().fill(layout_.memory().data(), layout_.memory().size(), 0, stream);
  const EventPointer cleared = mark(stream);
  for (std::size_t index = 0; index < specs_.size(); ++index) note_write(index, cleared);
}

void Gradients::State::set_passes_per_step(int passes) {
  check_passes(passes);
  const Lock lock(mutex_);
  check_between_steps("set_passes_per_step()");
  options_.passes_per_step = passes;
}

void Gradients::State::set_weight(double weight) {
  const Lock lock(mutex_);
  if (options_.reduction != Reduction::weighted_average) {
    throw UsageError("a weight needs Gradients that were made with Reduction::weighted_average");
  }
  if (!(std::isfinite(weight) && weight >= 0)) {
    throw UsageError(fmt::format("the weight is {}, but must be finite and not negative", weight));
  }
  if (in_last_pass() && unready_ < specs_.size()) {
    throw UsageError("set_weight() came too late: call it before the last pass's first ready()");
  }
  weight_ = weight;
}

void Gradients::State::declare() {
  const auto operation = std::make_shared<detail::Operation>();
  operation->request = {"gradients", {protocol::Kind::declaration}};
  operation->declare = [&](detail::Job& job) { layout_.declare(job); };
  engine_->submit(operation, Engine::Start::at_wait);
  Work(engine_, operation).wait();
}

void Gradients::State::make_buckets() {
  buckets_.clear();
  buckets_of_.assign(specs_.size(), {});
  for (const protocol::Bucket& bucket : layout_.buckets()) {
    for (const std::size_t tensor : bucket.tensors) buckets_of_[tensor].push_back(buckets_.size());
    buckets_.push_back({layout_.make_exchange(buckets_.size())});
  }
  begin_step();
}

Tensor Gradients::State::in_my_memory(const Tensor& view) const {
  return options_.memory == Memory::device ? view.on_device() : view;
}

void Gradients::State::check_index(std::size_t index) const {
  if (index < specs_.size()) return;
  throw UsageError(fmt::format("there is no gradient {}: {} were declared", index, specs_.size()));
}

void Gradients::State::check_between_steps(const char* call) const {
  if (passes_done_ == 0 && unready_ == specs_.size()) return;
  throw UsageError(fmt::format(
      "Gradients::{} was called in the middle of a step. Call it after wait() returns true.",
      call));
}

void Gradients::State::check_all_ready() const {
  if (unready_ == 0) return;
  std::vector<std::string> names;
  for (std::size_t index = 0; index < specs_.size(); ++index) {
    if (!ready_in_pass_[index]) names.push_back(fmt::format("\"{}\"", specs_[index].name));
  }
  throw UsageError(fmt::format(
      "Gradients::wait() was called before these were marked ready: {}. If the backward "
      "pass may skip some, set GradientOptions::allow_unused.",
      describe_list(names)));
}

// Recorded at once: a stream's handle may mean another stream to the next thread, or be gone.
EventPointer Gradients::State::mark(Stream stream) {
  device().select();
  return last_write_ = device().mark(stream);
}

void Gradients::State::note_write(std::size_t index, const EventPointer& written) {
  if (!written) return;
  for (const std::size_t bucket : buckets_of_[index]) {
    std::vector<EventPointer>& writes = buckets_[bucket].writes;
    if (writes.empty() || writes.back() != written) writes.push_back(written);
  }
}

void Gradients::State::release(std::size_t index, Engine::Start start) {
  for (const std::size_t position : buckets_of_[index]) {
    Bucket& bucket = buckets_[position];
    if (bucket.missing == 1) {
      detail::Operation& operation = *bucket.operation;
      operation.weight = weight_;
      operation.inputs_ready = bucket.writes;
      engine_->submit(bucket.operation, start);
      --unsent_buckets_;
    }
    --bucket.missing;
  }
}

// A gradient without elements is in no bucket, so nothing waits for it.
bool Gradients::State::completes_all_buckets(std::size_t index) const {
  const std::vector<std::size_t>& own = buckets_of_[index];
  return own.size() == unsent_buckets_ && (own.empty() || buckets_[own.front()].missing == 1);
}

void Gradients::State::release_unmarked(Stream stream) {
  for (std::size_t index = 0; unready_ > 0; ++index) {
    if (ready_in_pass_[index]) continue;
    if (written_in_step_[index] == 0 && !buckets_of_[index].empty()) {
      const Tensor unused = tensor(index);
      device().select();
      // The last step's update may still be reading it, on the stream of the backward pass.
      if (last_write_) last_write_->hold(stream);
      device().fill(static_cast<std::byte*>(unused.data()), unused.bytes(), 0, stream);
      note_write(index, mark(stream));
    }
    release(index, Engine::Start::at_wait);
    ready_in_pass_[index] = true;
    --unready_;
  }
}

std::vector<detail::OperationPointer> Gradients::State::operations_of_step() {
  std::vector<detail::OperationPointer> operations;
  operations.reserve(buckets_.size() + 1);
  for (const Bucket& bucket : buckets_) operations.push_back(bucket.operation);
  if (options_.allow_unused) {
    used_ = written_in_step_;
    const Tensor flags(used_);
    operations.push_back(detail::make_allreduce(
        engine_->job(), fmt::format("#{}: which were used", layout_.number()), {&flags, 1},
        Reduction::max));
    engine_->submit(operations.back(), Engine::Start::at_wait);
  }
  return operations;
}

void Gradients::State::begin_pass() {
  ready_in_pass_.assign(specs_.size(), false);
  unready_ = specs_.size();
}

void Gradients::State::begin_step() {
  begin_pass();
  passes_done_ = 0;
  unsent_buckets_ = buckets_.size();
  written_in_step_.assign(specs_.size(), 0);
  for (std::size_t position = 0; position < buckets_.size(); ++position) {
    buckets_[position].missing = layout_.buckets()[position].tensors.size();
    buckets_[position].writes.clear();
  }
}

Device& Gradients::State::device() const { return engine_->job().device(options_.memory); }

}  // namespace roundel
