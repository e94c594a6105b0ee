#include "comm/collectives/lane_pipeline.hpp"

namespace roundel {
namespace {

/// While a member would send less than this, a second trip costs more than it saves.
constexpr std::size_t small_sending = std::size_t{32} << 10;

std::byte* at_least(std::vector<std::byte>& buffer, std::size_t bytes) {
  if (buffer.size() < bytes + 1) buffer.resize(bytes + 1);  // So that it is never null.
  return buffer.data();
}

Form form_of_terms(const ReduceRule& rule) {
  return rule.stays_narrow ? Form::element : Form::partial;
}

std::size_t bytes_of_terms(Range range, const ReduceRule& rule) {
  return range.size() / size_of(rule.type) * size_of(rule, form_of_terms(rule));
}

bool suits_mpi(const ReduceRule& rule) {
  return is_float(rule.type) && !rule.stays_narrow &&
         (rule.reduction == Reduction::sum || rule.reduction == Reduction::average);
}

}  // namespace

LanePipeline::LanePipeline(const Communicator& lane) : lane_(lane) {
  for (Flight& flight : flights_) {
    flight.requests = std::make_unique<Requests>(lane.supervisor(), flight.buffers);
  }
}

void LanePipeline::start_allreduce(Range chunk, const ReduceRule& rule, const Produce& produce) {
  Flight& flight = board(rule);
  const int members = lane_.size();
  const std::size_t bytes = bytes_of_terms(chunk, rule);
  if (rule.algorithm == Algorithm::mpi && suits_mpi(rule)) {
    sum_by_mpi(flight, chunk, produce);
  } else if ((members == 2 && bytes == chunk.size()) || bytes * (members - 1) <= small_sending) {
    send_whole(flight, chunk, produce);
  } else {
    for (int member = 0; member < members; ++member) {
      flight.owned[member] = share(chunk, members, member);
    }
    place_results(flight, /*of_all=*/true);
    send_parts(flight, produce);
  }
  take_off();
}

void LanePipeline::start_scatter(const std::vector<Range>& owned, const ReduceRule& rule,
                                 const Produce& produce) {
  Flight& flight = board(rule);
  flight.owned = owned;
  place_results(flight, /*of_all=*/false);
  send_parts(flight, produce);
  take_off();
}

void LanePipeline::start_gather(const std::vector<Range>& owned, const Produce& produce) {
  Flight& flight = board({});
  flight.owned = owned;
  place_results(flight, /*of_all=*/true);
  produce(owned[lane_.rank()], flight.results[lane_.rank()], Form::element);
  send_results(flight);
  take_off();
}

void LanePipeline::finish(const Consume& consume) {
  Flight& flight = flights_[finished_++ % depth];
  reduce_terms(flight);
  flight.requests->wait();
  for (int member = 0; member < lane_.size(); ++member) {
    if (flight.results[member] != nullptr) consume(flight.owned[member], flight.results[member]);
  }
}

void LanePipeline::keep_moving() {
  for (Flight& flight : flights_) flight.requests->test();
}

void LanePipeline::allreduce(const Segments& tensors, std::size_t chunk_bytes,
                             const ReduceRule& rule, Scales scales) {
  const Produce produce = produce_from(tensors, rule, scales);
  in_pipeline(
      divide_up(tensors.all().size(), chunk_bytes),
      [&](std::size_t index) {
        start_allreduce(piece(tensors.all(), chunk_bytes, index), rule, produce);
      },
      [&](std::size_t) {
        finish([&](Range range, const std::byte* result) { tensors.unpack(result, range); });
      });
}

LanePipeline::Flight& LanePipeline::board(const ReduceRule& rule) {
  Flight& flight = flights_[started_ % depth];
  flight.rule = rule;
  flight.owned.assign(lane_.size(), {});
  return flight;
}

void LanePipeline::place_results(Flight& flight, bool of_all) const {
  const auto wanted = [&](int member) { return of_all || member == lane_.rank(); };
  std::size_t bytes = 0;
  for (int member = 0; member < lane_.size(); ++member) {
    if (wanted(member)) bytes += flight.owned[member].size();
  }
  std::byte* next = at_least(flight.buffers->results, bytes);
  flight.results.assign(lane_.size(), nullptr);
  for (int member = 0; member < lane_.size(); ++member) {
    if (!wanted(member)) continue;
    flight.results[member] = next;
    next += flight.owned[member].size();
  }
}

// Starting with the next member spreads the first messages over all receivers.
void LanePipeline::send_parts(Flight& flight, const Produce& produce) const {
  const int members = lane_.size();
  std::size_t bytes = 0;
  for (const Range part : flight.owned) bytes += bytes_of_terms(part, flight.rule);
  const std::size_t slot = bytes_of_terms(flight.owned[lane_.rank()], flight.rule);
  std::byte* sent = at_least(flight.buffers->sent, bytes);
  std::byte* received = at_least(flight.buffers->received, slot * (members - 1));
  flight.terms.resize(members);
  for (int distance = 1; distance <= members; ++distance) {
    const int peer = (lane_.rank() + distance) % members;
    const std::size_t size = bytes_of_terms(flight.owned[peer], flight.rule);
    produce(flight.owned[peer], sent, form_of_terms(flight.rule));
    flight.terms[peer] = distance == members ? sent : received;
    if (distance == members) break;
    lane_.swap_in_pieces(peer, {sent, size}, {received, slot}, *flight.requests);
    sent += size;
    received += slot;
  }
}

// Everyone owns everything, so there is no second trip.
void LanePipeline::send_whole(Flight& flight, Range chunk, const Produce& produce) const {
  const int members = lane_.size();
  const std::size_t size = bytes_of_terms(chunk, flight.rule);
  flight.owned[lane_.rank()] = chunk;
  place_results(flight, /*of_all=*/false);
  std::byte* sent = at_least(flight.buffers->sent, size);
  std::byte* received = at_least(flight.buffers->received, size * (members - 1));
  produce(chunk, sent, form_of_terms(flight.rule));
  flight.terms.assign(members, sent);
  for (int distance = 1; distance < members; ++distance, received += size) {
    const int peer = (lane_.rank() + distance) % members;
    flight.terms[peer] = received;
    lane_.swap_in_pieces(peer, {sent, size}, {received, size}, *flight.requests);
  }
}

void LanePipeline::sum_by_mpi(Flight& flight, Range chunk, const Produce& produce) const {
  const std::size_t size = bytes_of_terms(chunk, flight.rule);
  flight.owned[lane_.rank()] = chunk;
  place_results(flight, /*of_all=*/false);
  std::byte* sums = at_least(flight.buffers->sent, size);
  produce(chunk, sums, Form::partial);
  flight.terms = {sums};
  lane_.start_sum({sums, size}, size_of(flight.rule, Form::partial), *flight.requests);
}

void LanePipeline::send_results(Flight& flight) const {
  const int me = lane_.rank();
  for (int distance = 1; distance < lane_.size(); ++distance) {
    const int peer = (me + distance) % lane_.size();
    if (flight.results[peer] == nullptr) continue;
    lane_.swap_in_pieces(peer, {flight.results[me], flight.owned[me].size()},
                         {flight.results[peer], flight.owned[peer].size()}, *flight.requests);
  }
}

void LanePipeline::reduce_terms(Flight& flight) const {
  if (flight.terms.empty()) return;
  flight.requests->wait();
  const int me = lane_.rank();
  reduce(flight.rule, flight.owned[me].size() / size_of(flight.rule.type), flight.terms,
         form_of_terms(flight.rule), {&flight.results[me], 1}, Form::element);
  flight.terms.clear();
  send_results(flight);
}

// The new chunk's messages fill the link while the one before is reduced. Messages share a tag, so
// every member must post them at these same points.
void LanePipeline::take_off() {
  if (started_ > finished_) reduce_terms(flights_[(started_ - 1) % depth]);
  ++started_;
}

LanePipeline::Produce produce_from(const Segments& tensors, const ReduceRule& rule, Scales scales) {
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
