#include "comm/collectives/cross_node_pipeline.hpp"

#include <algorithm>
#include <array>

namespace roundel {
namespace {

/// If a member sends no more than this, a second phase costs more than it saves.
constexpr std::size_t max_one_shot_send = std::size_t{32} << 10;
/// Chunks in flight overtake each other, so each has a tag of its own, from this one on.
constexpr int first_chunk_tag = 700;

/// With more than one peer, the link stays busy only if other chunks can go on while one waits for
/// a late peer. Each chunk in flight takes three buffers of its size.
std::size_t chunks_in_flight(int nodes) { return nodes <= 2 ? 3 : 8; }

std::byte* grow_to(std::vector<std::byte>& buffer, std::size_t bytes) {
  if (buffer.size() <= bytes) buffer.resize(bytes + 1);  // A spare byte keeps it from being null.
  return buffer.data();
}

bool uses_mpi_allreduce(const ReduceRule& rule) {
  return rule.algorithm == Algorithm::mpi && is_float(rule.type) && !rule.stays_narrow &&
         (rule.reduction == Reduction::sum || rule.reduction == Reduction::average);
}

}  // namespace

CrossNodePipeline::CrossNodePipeline(const CommHierarchy& hierarchy)
    : hierarchy_(hierarchy),
      slots_(chunks_in_flight(hierarchy.cross_size())),
      started_on_rail_(hierarchy.rails().size()),
      even_parts_(hierarchy.rails().size()) {
  for (std::deque<Exchange>& slot : slots_) {
    for (const Communicator& rail : hierarchy.rails()) slot.emplace_back(rail);
  }
}

void CrossNodePipeline::start(const CrossNodeOp& op, std::span<const RailPart> parts,
                              const Produce& produce) {
  std::deque<Exchange>& slot = slots_[started_++ % depth()];
  for (std::size_t rail = 0; rail < slot.size(); ++rail) {
    if (parts[rail].range.size() > 0) ++started_on_rail_[rail];
    const int tag = first_chunk_tag + static_cast<int>(started_on_rail_[rail] % depth());
    slot[rail].start(op, parts[rail], tag, produce);
  }
}

void CrossNodePipeline::start(const CrossNodeOp& op, Range chunk, const Produce& produce) {
  for (std::size_t rail = 0; rail < even_parts_.size(); ++rail) {
    even_parts_[rail].range = hierarchy_.part_on_own_rail(chunk, rail);
  }
  start(op, even_parts_, produce);
}

void CrossNodePipeline::finish(const Consume& consume) {
  for (const Exchange& exchange : slots_[finished_ % depth()]) {
    // Each step ends the wait, so that the sleeps stay short while bytes flow.
    while (!exchange.is_done()) {
      poll_until(
          hierarchy_.global().wait_policy(), [&] { return progress(); },
          [&] { return exchange.late_peers(); });
    }
    exchange.deliver(consume);
  }
  ++finished_;
}

bool CrossNodePipeline::progress() {
  bool moved = false;
  for (std::size_t chunk = finished_; chunk < started_; ++chunk) {
    for (Exchange& exchange : slots_[chunk % depth()]) moved |= exchange.advance();
  }
  return moved;
}

void CrossNodePipeline::Exchange::start(const CrossNodeOp& op, const RailPart& part, int tag,
                                        const Produce& produce) {
  const std::size_t bytes = part.range.size();
  rule_ = op.rule;
  origin_ = part.range.begin;
  tag_ = tag;
  step_ = 0;
  schedule_ = {};
  if (bytes == 0) return;

  Pattern pattern = op.pattern;
  summed_by_mpi_ = pattern == Pattern::allreduce && uses_mpi_allreduce(rule_);
  // One shot suits small chunks, and costs two members no extra traffic unless terms are widened.
  if (pattern == Pattern::allreduce &&
      ((rail_.size() == 2 && bytes_of_terms(bytes) == bytes) ||
       bytes_of_terms(bytes) * one_shot_sends(rail_.size()) <= max_one_shot_send)) {
    pattern = Pattern::one_shot_allreduce;
  }
  schedule_ = summed_by_mpi_ ? Schedule{{0, bytes}, {0, bytes}, {{{}, /*sums=*/true}}}
                             : make_schedule(pattern, rail_.size(), rail_.rank(),
                                             {bytes, part.offsets}, op.root);
  while (requests_.size() < schedule_.steps.size()) {
    requests_.emplace_back(rail_.wait_policy(), buffers_);
  }

  std::byte* const results = grow_to(buffers_->results, bytes);
  const Range input{origin_ + schedule_.input.begin, origin_ + schedule_.input.end};
  if (schedule_.steps.front().sums) {
    produce(input, grow_to(buffers_->terms, bytes_of_terms(bytes)), form_of_terms());
  } else if (input.size() > 0) {
    produce(input, results + schedule_.input.begin, Form::element);
  }
  if (summed_by_mpi_) return start_mpi_allreduce(bytes_of_terms(bytes));
  post_receives();
  post_sends();
}

// Given MPI_IN_PLACE, Open MPI would always take a binomial tree, whose root sends log n copies.
void CrossNodePipeline::Exchange::start_mpi_allreduce(std::size_t bytes) {
  rail_.iallreduce_sum({buffers_->terms.data(), bytes}, grow_to(buffers_->received, bytes),
                       size_of(rule_, Form::partial), requests_.front());
}

// The receives of all steps are posted at once, so that MPI need not buffer a message that comes
// early. Results arrive in their place, and terms one after another.
void CrossNodePipeline::Exchange::post_receives() {
  std::size_t bytes = 0;
  for (const ScheduleStep& step : schedule_.steps) {
    if (!step.sums) break;
    for (const PeerTransfer& transfer : step.transfers) bytes += transfer.received.size();
  }
  std::byte* next = grow_to(buffers_->received, bytes_of_terms(bytes));
  next_received_ = next;
  for (std::size_t index = 0; index < schedule_.steps.size(); ++index) {
    const ScheduleStep& step = schedule_.steps[index];
    for (const auto& [peer, sent, received] : step.transfers) {
      std::span place(buffers_->results.data() + received.begin, received.size());
      if (step.sums) {
        place = {next, bytes_of_terms(received.size())};
        next += place.size();
      }
      rail_.isendrecv_eager(peer, {}, place, requests_[index], tag_);
    }
  }
}

// Each member starts with another peer, which spreads the first messages over all receivers.
void CrossNodePipeline::Exchange::post_sends() {
  const ScheduleStep& step = schedule_.steps[step_];
  for (const bool is_later : {true, false}) {
    for (const auto& [peer, sent, received] : step.transfers) {
      if ((peer > rail_.rank()) != is_later) continue;
      const std::span<const std::byte> bytes =
          step.sums ? std::span(buffers_->terms)
                          .subspan(bytes_of_terms(sent.begin), bytes_of_terms(sent.size()))
                    : std::span(buffers_->results).subspan(sent.begin, sent.size());
      rail_.isendrecv_eager(peer, bytes, {}, requests_[step_], tag_);
    }
  }
}

bool CrossNodePipeline::Exchange::advance() {
  const std::size_t first = step_;
  while (!is_done() && requests_[step_].test()) {
    requests_[step_].wait();
    if (schedule_.steps[step_].sums) add_received();
    ++step_;
    if (!is_done()) post_sends();
  }
  return step_ != first;
}

// Sums stay in `terms`, and in their wide form, until the top of the tree.
void CrossNodePipeline::Exchange::add_received() {
  const bool is_top = step_ + 1 == schedule_.steps.size() || !schedule_.steps[step_ + 1].sums;
  ReduceRule rule = rule_;
  if (!is_top) rule.contributors = 1;
  const auto add = [&](Range range, std::span<const std::byte* const> sources) {
    std::byte* const target = is_top ? buffers_->results.data() + range.begin
                                     : buffers_->terms.data() + bytes_of_terms(range.begin);
    reduce(rule, range.size() / size_of(rule.type), sources, form_of_terms(), {&target, 1},
           is_top ? Form::element : form_of_terms());
  };
  std::array<const std::byte*, max_leaf_nodes> sources{buffers_->received.data()};
  if (summed_by_mpi_) return add(schedule_.output, {sources.data(), 1});

  const auto& transfers = schedule_.steps[step_].transfers;
  for (std::size_t index = 0; index < transfers.size();) {
    const Range range = transfers[index].received;
    std::size_t count = 0;
    std::size_t before_own = 0;
    for (; index < transfers.size() && transfers[index].received == range; ++index) {
      sources[count++] = next_received_;
      next_received_ += bytes_of_terms(range.size());
      if (transfers[index].peer < rail_.rank()) ++before_own;
    }
    if (range.size() == 0) continue;
    for (std::size_t later = count; later > before_own; --later)
      sources[later] = sources[later - 1];
    sources[before_own] = buffers_->terms.data() + bytes_of_terms(range.begin);
    add(range, {sources.data(), count + 1});
  }
}

void CrossNodePipeline::Exchange::deliver(const Consume& consume) const {
  const Range output = schedule_.output;
  if (output.size() == 0) return;
  consume({origin_ + output.begin, origin_ + output.end}, buffers_->results.data() + output.begin);
}

CrossNodePipeline::Produce produce_from(const Segments& tensors, const ReduceRule& rule,
                                        Scales scales) {
  return [&tensors, rule, scales](Range range, std::byte* terms, Form form) {
    if (form == Form::element && scales.empty()) return tensors.pack(range, terms);
    const std::size_t width = size_of(rule.type);
    tensors.for_each(range, [&](const std::byte* data, Range part) {
      std::byte* target = terms + (part.begin - range.begin) / width * size_of(rule, form);
      reduce_scaled(rule, part.size() / width, {&data, 1}, scales, {&target, 1}, form);
    });
  };
}

CrossNodePipeline::Consume consume_into(const Segments& tensors) {
  return [&tensors](Range range, const std::byte* result) { tensors.unpack(result, range); };
}

}  // namespace roundel
