#include "comm/collectives/cross_node_pipeline.hpp"

namespace roundel {
namespace {

/// If a member sends no more than this, a second phase costs more than it saves.
constexpr std::size_t max_one_shot_send = std::size_t{32} << 10;

std::byte* grow_to(std::vector<std::byte>& buffer, std::size_t bytes) {
  if (buffer.size() <= bytes) buffer.resize(bytes + 1);  // A spare byte keeps it from being null.
  return buffer.data();
}

Form form_of_terms(const ReduceRule& rule) {
  return rule.stays_narrow ? Form::element : Form::partial;
}

std::size_t bytes_of_terms(Range range, const ReduceRule& rule) {
  return range.size() / size_of(rule.type) * size_of(rule, form_of_terms(rule));
}

bool uses_mpi_allreduce(const ReduceRule& rule) {
  return rule.algorithm == Algorithm::mpi && is_float(rule.type) && !rule.stays_narrow &&
         (rule.reduction == Reduction::sum || rule.reduction == Reduction::average);
}

}  // namespace

CrossNodePipeline::CrossNodePipeline(const Communicator& cross) : cross_(cross) {
  for (InFlightChunk& slot : slots_) {
    slot.requests = std::make_unique<Requests>(cross.wait_policy(), slot.buffers);
  }
}

void CrossNodePipeline::start_allreduce(Range chunk, const ReduceRule& rule,
                                        const Produce& produce) {
  InFlightChunk& slot = prepare_slot(rule);
  const int members = cross_.size();
  const std::size_t bytes = bytes_of_terms(chunk, rule);
  if (uses_mpi_allreduce(rule) || (members == 2 && bytes == chunk.size()) ||
      bytes * (members - 1) <= max_one_shot_send) {
    send_one_shot(slot, chunk, produce);
  } else {
    for (int member = 0; member < members; ++member) {
      slot.owned[member] = shard_of(chunk, members, member);
    }
    allocate_results(slot, /*of_all=*/true);
    send_shards(slot, produce);
  }
  commit_slot();
}

void CrossNodePipeline::start_reduce_scatter(const std::vector<Range>& owned,
                                             const ReduceRule& rule, const Produce& produce) {
  InFlightChunk& slot = prepare_slot(rule);
  slot.owned = owned;
  allocate_results(slot, /*of_all=*/false);
  send_shards(slot, produce);
  commit_slot();
}

void CrossNodePipeline::start_allgather(const std::vector<Range>& owned, const Produce& produce) {
  InFlightChunk& slot = prepare_slot({});
  slot.owned = owned;
  allocate_results(slot, /*of_all=*/true);
  produce(owned[cross_.rank()], slot.results[cross_.rank()], Form::element);
  send_results(slot);
  commit_slot();
}

void CrossNodePipeline::finish(const Consume& consume) {
  InFlightChunk& slot = slots_[finished_++ % depth];
  reduce_terms(slot);
  slot.requests->wait();
  for (int member = 0; member < cross_.size(); ++member) {
    if (slot.results[member] != nullptr) consume(slot.owned[member], slot.results[member]);
  }
}

void CrossNodePipeline::progress() {
  for (InFlightChunk& slot : slots_) slot.requests->test();
}

void CrossNodePipeline::allreduce(const Segments& tensors, std::size_t chunk_bytes,
                                  const ReduceRule& rule, Scales scales) {
  const Produce produce = produce_from(tensors, rule, scales);
  run_pipelined(
      divide_up(tensors.all().size(), chunk_bytes),
      [&](std::size_t index) {
        start_allreduce(chunk_of(tensors.all(), chunk_bytes, index), rule, produce);
      },
      [&](std::size_t) {
        finish([&](Range range, const std::byte* result) { tensors.unpack(result, range); });
      });
}

CrossNodePipeline::InFlightChunk& CrossNodePipeline::prepare_slot(const ReduceRule& rule) {
  InFlightChunk& slot = slots_[started_ % depth];
  slot.rule = rule;
  slot.owned.assign(cross_.size(), {});
  return slot;
}

void CrossNodePipeline::allocate_results(InFlightChunk& slot, bool of_all) const {
  const auto wanted = [&](int member) { return of_all || member == cross_.rank(); };
  std::size_t bytes = 0;
  for (int member = 0; member < cross_.size(); ++member) {
    if (wanted(member)) bytes += slot.owned[member].size();
  }
  std::byte* next = grow_to(slot.buffers->results, bytes);
  slot.results.assign(cross_.size(), nullptr);
  for (int member = 0; member < cross_.size(); ++member) {
    if (!wanted(member)) continue;
    slot.results[member] = next;
    next += slot.owned[member].size();
  }
}

// Starting with the next member spreads the first messages over all receivers.
void CrossNodePipeline::send_shards(InFlightChunk& slot, const Produce& produce) const {
  const int members = cross_.size();
  std::size_t bytes = 0;
  for (const Range part : slot.owned) bytes += bytes_of_terms(part, slot.rule);
  const std::size_t stride = bytes_of_terms(slot.owned[cross_.rank()], slot.rule);
  std::byte* sent = grow_to(slot.buffers->sent, bytes);
  std::byte* received = grow_to(slot.buffers->received, stride * (members - 1));
  slot.terms.resize(members);
  for (int distance = 1; distance <= members; ++distance) {
    const int peer = (cross_.rank() + distance) % members;
    const std::size_t size = bytes_of_terms(slot.owned[peer], slot.rule);
    produce(slot.owned[peer], sent, form_of_terms(slot.rule));
    slot.terms[peer] = distance == members ? sent : received;
    if (distance == members) break;
    cross_.isendrecv_eager(peer, {sent, size}, {received, stride}, *slot.requests);
    sent += size;
    received += stride;
  }
}

// One-shot allreduce. Every member sends the whole chunk to all others and reduces all of it, so
// there is no second phase. That suits small chunks, and costs two members no extra traffic.
// MPI_Allreduce has no second phase either, and leaves one term that is already the sum.
void CrossNodePipeline::send_one_shot(InFlightChunk& slot, Range chunk,
                                      const Produce& produce) const {
  const int members = cross_.size();
  const std::size_t size = bytes_of_terms(chunk, slot.rule);
  slot.owned[cross_.rank()] = chunk;
  allocate_results(slot, /*of_all=*/false);
  std::byte* sent = grow_to(slot.buffers->sent, size);
  produce(chunk, sent, form_of_terms(slot.rule));
  if (uses_mpi_allreduce(slot.rule)) {
    slot.terms = {sent};
    return cross_.iallreduce_sum({sent, size}, size_of(slot.rule, Form::partial), *slot.requests);
  }
  std::byte* received = grow_to(slot.buffers->received, size * (members - 1));
  slot.terms.assign(members, sent);
  for (int distance = 1; distance < members; ++distance, received += size) {
    const int peer = (cross_.rank() + distance) % members;
    slot.terms[peer] = received;
    cross_.isendrecv_eager(peer, {sent, size}, {received, size}, *slot.requests);
  }
}

void CrossNodePipeline::send_results(InFlightChunk& slot) const {
  const int me = cross_.rank();
  for (int distance = 1; distance < cross_.size(); ++distance) {
    const int peer = (me + distance) % cross_.size();
    if (slot.results[peer] == nullptr) continue;
    cross_.isendrecv_eager(peer, {slot.results[me], slot.owned[me].size()},
                           {slot.results[peer], slot.owned[peer].size()}, *slot.requests);
  }
}

void CrossNodePipeline::reduce_terms(InFlightChunk& slot) const {
  if (slot.terms.empty()) return;
  slot.requests->wait();
  const int me = cross_.rank();
  reduce(slot.rule, slot.owned[me].size() / size_of(slot.rule.type), slot.terms,
         form_of_terms(slot.rule), {&slot.results[me], 1}, Form::element);
  slot.terms.clear();
  send_results(slot);
}

// The new chunk's messages fill the link while the one before is reduced. Messages share a tag, so
// every member must post them at these same points.
void CrossNodePipeline::commit_slot() {
  if (started_ > finished_) reduce_terms(slots_[(started_ - 1) % depth]);
  ++started_;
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

}  // namespace roundel
