#include "train/replica.hpp"

#include <array>
#include <cmath>
#include <numeric>
#include <set>

#include "nn/graph/random.hpp"
#include "train/tasks/sample_order.hpp"

namespace roundel::train {
namespace {

Score score_of(const double* totals, std::int64_t samples, std::int64_t corrupt) {
  return {totals[nn::total_loss],
          totals[nn::total_correct],
          totals[nn::total_in_top_five],
          totals[nn::total_targets],
          samples,
          corrupt};
}

nn::HostBatch view_of(const data::Batch& batch, nn::SampleType type) {
  return {static_cast<int>(batch.indices.size()), type, batch.samples.data(), batch.labels.data(),
          batch.indices.data()};
}

}  // namespace

Replica::Replica(Context& context, nn::Kernels& kernels, const Settings& settings,
                 const Inputs& inputs, InitialValues values, const RunState& start)
    : context_(context),
      kernels_(kernels),
      settings_(settings),
      sample_type_(inputs.training->type()),
      exchange_(context, kernels, settings),
      network_(kernels, settings.graph, settings.capacity, exchanged_),
      optimizer_(kernels, settings.optimizer, exchange_.shards_of(network_.parameters()),
                 exchange_.shards_of(exchanged_), exchange_.roles_of_shards()),
      state_(context, kernels, settings, exchange_, network_.parameters(), optimizer_),
      teamwork_(exchange_.teamwork(timed_sum("gradient norm"))),
      validation_totals_(kernels.allocate<double>(nn::total_count)),
      batch_totals_(kernels.allocate<float>(nn::total_count)),
      timer_(context, [&kernels] { return kernels.make_stopwatch(); }),
      steps_(start.step),
      samples_(start.totals.score.samples),
      agrees_on_reads_first_(context.gpu() >= 0 ||
                             settings.exchange.compression == Compression::powersgd) {
  training_batches_.start(
      *inputs.training,
      std::make_unique<data::Prefetcher>(
          *inputs.training, settings.capacity, (settings.steps - steps_) * settings.passes,
          SampleOrder(settings, inputs.lengths, context.rank(), context.size(), steps_),
          prefetch_options(*inputs.training, settings.augment)));
  if (settings.sync_bn && context.size() > 1) sum_over_ranks_ = timed_sum("batch norm");
  exchange_.attach(network_.parameters(), steps_);
  if (settings.passes > 1) {
    for (const auto& span : exchanged_)
      accumulated_.push_back(kernels.allocate<float>(span.size()));
  }
  if (context.gpu() >= 0) rehearse(inputs);
  load(std::move(values), start);
  timer_.watch_buckets(exchange_.declared());
  if (context.records_timeline())
    network_.watch_layers(std::bind_front(&StepTimer::end_layer, &timer_));
}

void Replica::load(InitialValues values, const RunState& start) {
  state_.load(std::move(values), /*with_moments=*/steps_ > 0);
  nn::StepState state = start.optimizer;
  // A resumed run may have another --dtype.
  if (!settings_.optimizer.scales_loss) {
    state.loss_scale = 1;
  } else if (state.loss_scale == 1 && state.steps_at_this_scale == 0) {
    state.loss_scale = nn::first_loss_scale;
  }
  const Score& score = start.totals.score;
  state.totals[nn::total_loss] = score.loss_sum;
  state.totals[nn::total_correct] = score.correct;
  state.totals[nn::total_in_top_five] = score.in_top_five;
  state.totals[nn::total_targets] = score.targets;
  state.scale_change = state.loss_scale / start.optimizer.loss_scale;
  optimizer_.set_state(state);
  if (steps_ > 0) optimizer_.rescale(exchange_.compression_state());
}

std::vector<float> Replica::weights() {
  std::vector<float> values = network_.weights();
  if (exchange_.weights_differ()) context_.allreduce(values, Reduction::average, "weights");
  return values;
}

data::PrefetchOptions Replica::prefetch_options(const data::Dataset& dataset, bool augment) const {
  data::PrefetchOptions options{data::prefetch_threads(
      dataset, static_cast<int>(context_.core_share()), context_.gpu() >= 0)};
  if (!augment) return options;
  options.augmentation_key = [&settings = settings_, first_step = steps_](std::int64_t pass) {
    return random_bits(nn::random_key(settings.seed, nn::RandomUse::augmentation),
                       settings.batching.epoch_of(first_step + pass / settings.passes));
  };
  return options;
}

nn::SumOverRanks Replica::timed_sum(const char* name) {
  return [this, name](nn::DeviceSpan<double> sums) {
    timer_.exchange([&] { exchange_.sum_over_ranks(sums, name); });
  };
}

float Replica::sample_weight() const {
  return 1.0F / static_cast<float>(settings_.batching.batch_of(steps_).size);
}

data::Range Replica::validation_share(const data::Dataset& dataset) const {
  return data::Range{0, dataset.size()}.part(context_.rank(), context_.size());
}

// The first use of a batch size on a GPU chooses algorithms, grows workspaces and loads kernels.
// Each of those may wait for the whole device, and so for the peers of an exchange in flight. This
// gets them all done before the first one, while the weights are still zeros.
void Replica::rehearse(const Inputs& inputs) {
  std::set<std::int64_t, std::greater<>> sizes{settings_.capacity};
  for (const std::int64_t step : {std::int64_t{0}, settings_.batching.steps_per_epoch() - 1}) {
    for (const int pass : {0, settings_.passes - 1}) {
      sizes.insert(settings_.micro_batch(step, pass, context_.rank(), context_.size()).size);
    }
  }
  // As tokens these are sequences of full length, and as floats or pixels next to nothing.
  const std::vector<std::int32_t> samples(settings_.capacity * settings_.graph.input().count(),
                                          nn::unknown_token);
  const std::vector<std::int32_t> labels(settings_.capacity);
  const std::vector<std::int64_t> indices(settings_.capacity);
  const auto blank = [&](std::int64_t size) {
    return nn::HostBatch{static_cast<int>(size), sample_type_,
                         reinterpret_cast<const std::byte*>(samples.data()), labels.data(),
                         indices.data()};
  };
  sizes.erase(0);
  rehearsed_.insert(sizes.begin(), sizes.end());
  for (const std::int64_t size : sizes) {
    network_.forward(blank(size), {}, batch_totals_.span());
    network_.backward([](std::size_t) {});
  }
  if (inputs.validation) {
    const std::int64_t rest = validation_share(*inputs.validation).size % settings_.capacity;
    if (rest > 0) network_.evaluate(blank(rest), batch_totals_.span());
  }
  for (const auto& gradient : exchanged_) kernels_.zero(gradient);
  kernels_.add(batch_totals_.span(), totals());
  kernels_.add(validation_totals_.span(), totals());
  optimizer_.step(0, totals(), 1);  // With no targets it changes nothing.
  score();                          // Waits for all that.
}

Replica::StepResult Replica::step(const Wish& wants_pause, const Wish& wants_stop) {
  static const data::Batch no_samples;
  wants_pause_ = &wants_pause;
  const data::Range global = settings_.batching.batch_of(steps_);
  timer_.begin_step();
  bool has_gradients = false;
  for (int pass = 0; pass < settings_.passes; ++pass) {
    // A rank that cannot read still takes part in the step's collectives, with no samples.
    const data::Batch* read = training_batches_.next(wants_stop);
    const data::Batch& batch = read != nullptr ? *read : no_samples;
    const bool last = pass == settings_.passes - 1;
    if (last && agrees_on_reads_first_) {
      any_read_failed_ = read == nullptr ? 1 : 0;
      read_agreement_ = context_.allreduce_async(Tensor(&any_read_failed_, {1}), Reduction::max,
                                                 "batch was read");
    }
    timer_.end_phase(&PhaseTimes::data);
    run_pass(batch, has_gradients, last);
    has_gradients = has_gradients || !batch.indices.empty();
    timer_.end_phase(&PhaseTimes::compute);
  }
  if (any_read_failed_ != 0) return StepResult::abandoned;
  timer_.exchange([this] { exchange_.wait(); });
  float vote_count = 0;
  if (!agrees_on_reads_first_) kernels_.download(&vote_count, votes());
  if (vote_count < 0) return StepResult::abandoned;
  // The update follows the whole backward pass, so no weight changes before its last reader.
  optimizer_.step(settings_.schedule.rate(steps_), totals(), sample_weight(), teamwork_);
  if (settings_.optimizer.scales_loss) optimizer_.rescale(exchange_.compression_state());
  if (exchange_.follows_update()) timer_.exchange([this] { exchange_.after_update(); });
  timer_.end_step(global.size);
  if (exchange_.buckets_changed()) timer_.watch_buckets(exchange_.declared());
  ++steps_;
  samples_ += global.size;

  if (voted_) kernels_.download(&vote_count, votes());
  return vote_count == static_cast<float>(context_.size()) ? StepResult::made_and_all_want_pause
                                                           : StepResult::made;
}

void Replica::vote() {
  static constexpr float yes = 1;
  // This makes the sum negative, whatever the other ranks vote.
  static constexpr float read_failed = -1e9F;
  voted_ = (*wants_pause_)();
  if (voted_ || training_batches_.has_failed()) {
    kernels_.upload(votes(), training_batches_.has_failed() ? &read_failed : &yes);
  } else {
    kernels_.zero(votes());
  }
}

/// Whether the gradients may be exchanged: false once the ranks know that one could not read.
bool Replica::reads_are_agreed() {
  if (read_agreement_) timer_.exchange([this] { read_agreement_->wait(); });
  read_agreement_.reset();
  return any_read_failed_ == 0;
}

void Replica::run_pass(const data::Batch& batch, bool adds, bool last) {
  if (batch.indices.empty()) {
    if (sum_over_ranks_) network_.stand_in(sum_over_ranks_);
    for (std::size_t index = exchanged_.size(); last && index-- > 0;) {
      kernels_.zero(exchanged_[index]);
      finish_gradient(index, adds, last);
    }
    return;
  }
  nn::TrainingPass pass{
      .random_key = random_bits(nn::random_key(settings_.seed, nn::RandomUse::dropout),
                                settings_.batching.epoch_of(steps_)),
      .sample_weight = sample_weight(),
      .loss_scale = optimizer_.loss_scale(),
      .label_smoothing = settings_.label_smoothing,
      .sum_over_ranks = sum_over_ranks_ ? &sum_over_ranks_ : nullptr};
  // A GPU also wants for its batch while that is being pinned and uploaded.
  if (context_.gpu() >= 0) pass.on_fed = [this] { timer_.end_phase(&PhaseTimes::data); };
  network_.forward(view_of(batch, sample_type_), pass, totals());
  // A corrupt sample can make a size that was not rehearsed. No exchange must overlap its first
  // use.
  if (context_.gpu() >= 0 && rehearsed_.insert(std::ssize(batch.indices)).second) {
    network_.backward([](std::size_t) {});
    for (std::size_t index = exchanged_.size(); index-- > 0;) finish_gradient(index, adds, last);
    return;
  }
  finish_gradient(exchanged_.size() - 1, adds, last);
  network_.backward([this, adds, last](std::size_t index) { finish_gradient(index, adds, last); });
}

void Replica::finish_gradient(std::size_t index, bool adds, bool last) {
  if (last) {
    if (!reads_are_agreed()) return;
    if (adds) kernels_.add(exchanged_[index], accumulated_[index].span());
    if (index == exchanged_.size() - 1) vote();
    timer_.gradient_ready(index);
    exchange_.ready(index);
  } else {
    if (!adds) kernels_.zero(accumulated_[index].span());
    kernels_.add(accumulated_[index].span(), exchanged_[index]);
  }
}

// Each rank gets its own weights back, so that when a run validates does not change its course.
Score Replica::validate(const data::Dataset& dataset, const Wish& wants_stop) {
  if (!exchange_.weights_differ()) return score_share(dataset, wants_stop);
  const std::vector<float> own = network_.weights();
  network_.set_weights(weights());
  const Score score = score_share(dataset, wants_stop);
  network_.set_weights(own);
  return score;
}

Score Replica::score_share(const data::Dataset& dataset, const Wish& wants_stop) {
  const data::Range share = validation_share(dataset);
  const data::Batching batching{share.size, settings_.capacity};
  validation_batches_.start(
      dataset, std::make_unique<data::Prefetcher>(
                   dataset, settings_.capacity, batching.steps_per_epoch(),
                   [share, batching](std::int64_t number, std::vector<std::int64_t>& indices) {
                     const data::Range range = batching.batch_of(number);
                     indices.resize(range.size);
                     std::iota(indices.begin(), indices.end(), share.begin + range.begin);
                   },
                   prefetch_options(dataset, false)));
  enum : std::uint8_t { sample_count = nn::total_count, corrupt_count, sum_count };
  std::array<double, sum_count> sums{};
  kernels_.upload(validation_totals_.span(), sums.data());
  for (std::int64_t left = batching.steps_per_epoch(); left > 0 && !wants_stop(); --left) {
    const data::Batch* read = validation_batches_.next(wants_stop);
    if (read == nullptr) break;
    const data::Batch& batch = *read;
    sums[sample_count] += static_cast<double>(batch.indices.size() + batch.skipped.size());
    sums[corrupt_count] += static_cast<double>(batch.skipped.size());
    if (batch.indices.empty()) continue;
    network_.evaluate(view_of(batch, dataset.type()), batch_totals_.span());
    kernels_.add(validation_totals_.span(), batch_totals_.span());
  }
  // After the last batch no thread is reading, and the memory can go at once.
  if (sums[sample_count] == static_cast<double>(share.size)) validation_batches_.close();
  kernels_.download(sums.data(), validation_totals_.span());
  context_.allreduce(sums, Reduction::sum, "validation");
  return score_of(sums.data(), std::llround(sums[sample_count]), std::llround(sums[corrupt_count]));
}

nn::StepState Replica::optimizer_state() const {
  const nn::StepState state = optimizer_.state();
  context_.check();  // An exchange that failed on the GPU leaves any values.
  return state;
}

Score Replica::score() const {
  const nn::StepState state = optimizer_state();
  // Dialogues are checked as they are read, and other samples have one target each.
  return score_of(state.totals, samples_,
                  settings_.graph.has_sequences() ? 0 : samples_ - state.targets_offered);
}

}  // namespace roundel::train
